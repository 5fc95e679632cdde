// Attention as one primitive: the steps from the product of queries and keys, through masks and the softmax,
// to the product with the values. They are the very steps that were written out, so any scale, bias or mask
// works. They run on a few queries at a time, and no scores or masks are stored.
//
// AttentionGradient has the same equation and inputs, and the output's gradient as a last input. It computes
// the scores anew, and gives the gradients of the inputs that "wanted" lists.
//
// The keys and the width of a head stay whole. Batch, heads and queries may be split.
#include <algorithm>

#include "graph/primitives/steps.h"

namespace shardplan::primitives {
namespace {

using Kind = Steps::Kind;

// The most scores that the kernel holds at once, where one query's are no more.
constexpr int64_t kScoresAtOnce = 1 << 18;

bool is_gradient(const NodeView& view) { return view.node.primitive == &kAttentionGradient; }

// Those of the forward pass.
Steps written_steps(const NodeView& view, const Equation& equation) {
  std::vector<DType> dtypes(view.node.inputs.size() - (is_gradient(view) ? 1 : 0));
  for (size_t i = 0; i < dtypes.size(); ++i) dtypes[i] = view.input(i).dtype();
  return {equation, dtypes};
}

Steps steps_of(const NodeView& view, const Equation& equation) {
  Steps steps = written_steps(view, equation);
  if (is_gradient(view)) steps.differentiate(view.attributes().integers("wanted"));
  return steps;
}

std::vector<Signature> signature_of(const NodeView& view) {
  const Equation equation = Equation::from(view.attributes());
  const Steps steps = written_steps(view, equation);
  return {labelled_signature(view, equation, FactorKind::kWhole, steps.dtype(steps.results()[0]))};
}

// Each gradient is linear in that of the output, so it is a sum over the output's labels that it lacks.
std::vector<Signature> gradient_signature(const NodeView& view) {
  Equation equation = Equation::from(view.attributes());
  Steps steps = written_steps(view, equation);
  const DType dtype = steps.dtype(steps.results()[0]);
  const Tensor& gradient = view.input(equation.inputs.size());
  if (gradient.dtype() != dtype) fail("the gradient {} must be {}", type_of(gradient), name_of(dtype));
  const Shape wanted = view.attributes().integers("wanted");
  if (wanted.empty() || std::ranges::min(wanted) < 0 ||
      std::ranges::max(wanted) >= std::ssize(equation.inputs))
    fail("{} is not a list of its inputs", to_string(wanted));
  steps.differentiate(wanted);
  if (std::ranges::min(steps.results()) < 0)
    fail("not all of its inputs {} have a gradient", to_string(wanted));

  equation.inputs.push_back(equation.output);
  Signature signature = labelled_signature(view, equation, FactorKind::kWhole, dtype);
  signature.outputs.clear();
  signature.output_elements.clear();
  for (const int64_t input : wanted) {
    const Signature::Operand& operand = equation.inputs[input];
    signature.add_output(operand, view.input(input).element);
    for (const int64_t label : list_of(Equation::labels_in(equation.output) & ~Equation::labels_in(operand)))
      signature.factors[label].kind = FactorKind::kReduced;
  }
  return {std::move(signature)};
}

// Every value has a dimension for every label, of size 1 where it lacks it, so that they broadcast.
class Runner {
 public:
  explicit Runner(const Call& call)
      : call_(call),
        signature_(call.node.signatures.front()),
        equation_(Equation::from(call.attributes())),
        steps_(steps_of(call, equation_)),
        needed_(steps_.needed()),
        sizes_(equation_, call.sharding, call.position),
        part_(sizes_),
        all_(list_of((LabelSet{1} << equation_.sizes.size()) - 1)),
        sums_(call.out.size()) {}

  void run() {
    LabelSet scores = 0;
    for (const int value : needed_) {
      const Steps::Step& step = steps_[value];
      if (step.kind != Kind::kInput && sizes_.count(step.labels) > sizes_.count(scores)) scores = step.labels;
    }
    const Shape choices = list_of(scores & Equation::labels_in(equation_.output));
    if (choices.empty()) return run_part();
    label_ = std::ranges::max(choices, {}, [&](int64_t choice) { return sizes_[choice]; });
    const int64_t step = std::max<int64_t>(1, kScoresAtOnce / (sizes_.count(scores) / sizes_[label_]));
    for (; first_ < sizes_[label_]; first_ += step) {
      part_[label_] = std::min(step, sizes_[label_] - first_);
      run_part();
    }
  }

 private:
  Shape shape_of(LabelSet labels) const {
    Shape shape = part_.of(all_);
    for (const int64_t label : all_) shape[label] = (labels >> label & 1) != 0 ? shape[label] : 1;
    return shape;
  }

  // In bytes, where the part starts in an operand.
  int64_t offset(const Shape& strides, DType dtype) const {
    return first_ == 0 ? 0 : first_ * strides[label_] * size_of(dtype);
  }

  void load(int input, Array& part) const {
    const Shape strides = sizes_.strides(list_of(signature_.inputs[input]), all_);
    kernels::copy_box(call_.in[input]->bytes() + offset(strides, part.dtype()), strides, part.bytes(),
                      row_major_strides(part.shape()), part.shape(), size_of(part.dtype()));
  }

  void store(const Array& part, size_t output) const {
    const Shape strides = sizes_.strides(list_of(signature_.outputs[output]), all_);
    kernels::copy_box(part.bytes(), row_major_strides(part.shape()),
                      call_.out[output]->bytes() + offset(strides, part.dtype()), strides, part.shape(),
                      size_of(part.dtype()));
  }

  // For an output that every part adds to. The sum is wide, so that many parts lose no more than one.
  void add_to_sum(const Array& part, size_t output) {
    Array wide(DType::kFloat64, part.shape());
    kernels::cast(part, wide);
    Array& sum = sums_[output];
    if (first_ > 0) kernels::merge_into(Merge::kSum, wide.dtype(), sum.bytes(), wide.bytes(), wide.size());
    sum = std::move(wide);
    if (first_ + part_.of({label_})[0] < sizes_.of({label_})[0]) return;
    Array narrow(part.dtype(), part.shape());
    kernels::cast(sum, narrow);
    store(narrow, output);
  }

  void contract(const Steps::Step& step, const Array& left, const Array& right, Array& out) const {
    const Shape a = list_of(steps_[step.arguments[0]].labels), b = list_of(steps_[step.arguments[1]].labels),
                kept = list_of(step.labels);
    const Reshaped result(out, part_.of(kept));
    kernels::contract(left.view(part_.of(a)), a, right.view(part_.of(b)), b, kept, out);
  }

  void compute(const Steps::Step& step, const std::vector<const Array*>& in, Array& out) const {
    switch (step.kind) {
      case Kind::kInput:
        return load(step.input, out);
      case Kind::kConstant:
        return kernels::cast(Array::of(step.dtype, out.shape(), {step.constant}), out);
      case Kind::kApply:
        return kernels::apply(*kernels::find_function(step.function), in, out);
      case Kind::kCast:
        return kernels::cast(*in[0], out);
      case Kind::kReduce:
        return kernels::reduce(step.merge, *in[0], out);
      case Kind::kContract:
        return contract(step, *in[0], *in[1], out);
      case Kind::kBroadcast:
        return kernels::tile(*in[0], out);
    }
  }

  void run_part() {
    std::vector<Array> values(steps_.size());
    for (const int value : needed_) {
      const Steps::Step& step = steps_[value];
      std::vector<const Array*> in;
      in.reserve(step.arguments.size());
      for (const int argument : step.arguments) in.push_back(&values[argument]);
      values[value] = Array(step.dtype, shape_of(step.labels));
      compute(step, in, values[value]);
    }
    for (size_t output = 0; output < call_.out.size(); ++output) {
      const int result = steps_.results()[output];
      if (label_ < 0 || (steps_[result].labels >> label_ & 1) != 0) {
        store(values[result], output);
      } else {
        add_to_sum(values[result], output);
      }
    }
  }

  const Call& call_;
  const Signature& signature_;
  Equation equation_;
  Steps steps_;
  std::vector<int> needed_;
  LocalSizes sizes_;
  LocalSizes part_;
  Shape all_;
  std::vector<Array> sums_;
  // The part starts at `first_` along this label, if there is one.
  int64_t label_ = -1;
  int64_t first_ = 0;
};

void kernel(const Call& call) {
  if (!zero_if_idle(call)) Runner(call).run();
}

void price(const NodeView& view, const Sharding& sharding, Work& work) {
  const Equation equation = Equation::from(view.attributes());
  const Steps steps = steps_of(view, equation);
  const LocalSizes sizes(equation, sharding, 0);
  for (const int value : steps.needed()) {
    const Steps::Step& step = steps[value];
    if (step.kind != Kind::kContract) continue;
    const LabelSet a = steps[step.arguments[0]].labels, b = steps[step.arguments[1]].labels;
    work.products.push_back(sizes.product(a, b, a & ~step.labels));
  }
}

std::vector<TensorId> gradient(const Pullback& back) {
  Shape asked, wanted;
  for (int64_t input = 0; input < std::ssize(back.wanted); ++input) {
    if (back.wanted[input]) asked.push_back(input);
  }
  // Some may reach the output only through comparisons.
  Steps steps = written_steps({back.graph, back.node}, Equation::from(back.node.attributes));
  steps.differentiate(asked);
  for (size_t i = 0; i < asked.size(); ++i) {
    if (steps.results()[i] >= 0) wanted.push_back(asked[i]);
  }
  std::vector<TensorId> found(back.wanted.size(), -1);
  if (wanted.empty()) return found;

  std::vector<TensorId> inputs = back.node.inputs;
  inputs.push_back(back.gradients[0]);
  Attributes attributes = back.node.attributes;
  attributes.set("wanted", wanted);
  const std::vector<TensorId>& outputs =
      back.graph.add_node(kAttentionGradient.name, std::move(inputs), std::move(attributes));
  for (size_t i = 0; i < wanted.size(); ++i) found[wanted[i]] = outputs[i];
  return found;
}

}  // namespace

const Primitive kAttention = {.name = "Attention",
                              .max_inputs = kAnyNumber,
                              .signatures = signature_of,
                              .kernel = kernel,
                              .gradient = gradient,
                              .price = price};

const Primitive kAttentionGradient = {.name = "AttentionGradient",
                                      .min_inputs = 2,
                                      .max_inputs = kAnyNumber,
                                      .signatures = gradient_signature,
                                      .kernel = kernel,
                                      .price = price};

}  // namespace shardplan::primitives
