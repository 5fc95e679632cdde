// Attention as one primitive: the steps from the product of queries and keys, through masks and the softmax,
// to the product with the values. They are the very steps that were written out, so any scale, bias or mask
// works. They run on a few heads or queries at a time, and no scores or masks are stored.
//
// AttentionGradient has the same equation and inputs, and the output's gradient as a last input. It computes
// the scores anew, and gives the gradients of the inputs that "wanted" lists.
//
// The keys and the width of a head stay whole. Batch, heads and queries may be split.
#include <algorithm>
#include <numeric>

#include "common/parallel.h"
#include "graph/primitives/blocks.h"
#include "graph/primitives/steps.h"

namespace shardplan::primitives {
namespace {

// Heads are taken a few at a time, so that their scores stay in the cache.
constexpr int64_t kScoresInCache = 1 << 14;
// One head's queries are cut only beyond this, since products of few rows are slow.
constexpr int64_t kScoresAtOnce = 1 << 18;
// A thread takes about so many scores at a time.
constexpr int64_t kScoresInARun = 1 << 17;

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

std::vector<Signature> attention_signatures(const NodeView& view) {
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
class AttentionRunner {
 public:
  explicit AttentionRunner(const Call& call)
      : call_(call),
        signature_(call.node.signatures.front()),
        equation_(Equation::from(call.attributes())),
        steps_(steps_of(call, equation_)),
        needed_(steps_.needed()),
        sizes_(equation_, call.sharding, call.position),
        all_(list_of((LabelSet{1} << equation_.sizes.size()) - 1)),
        blocks_{sizes_.of(all_), sizes_.of(all_)},
        depends_(steps_.size()),
        sums_(call.out.size()) {
    for (const int value : needed_) {
      const Steps::Step& step = steps_[value];
      depends_[value] = step.labels;
      for (const int argument : step.arguments) depends_[value] |= depends_[argument];
      if (step.kind != Steps::Kind::kInput && sizes_.count(step.labels) > sizes_.count(scores_))
        scores_ = step.labels;
    }
  }

  void run() {
    const LabelSet cut = cut_labels();
    // Blocks that add to the same part of an output run on one thread, in order.
    Blocks apart = blocks_;
    for (size_t output = 0; output < sums_.size(); ++output) {
      const LabelSet labels = labels_of(output);
      if ((cut & ~labels) == 0) continue;
      for (const int64_t label : list_of(cut & ~labels)) apart.most[label] = apart.whole[label];
      sums_[output] = Array(DType::kFloat64, only(labels, blocks_.whole));
      kernels::fill_identity(Merge::kSum, sums_[output]);
    }
    const int64_t run = ceil_div(kScoresInARun, element_count(only(scores_, apart.most)));
    parallel_for(apart.count(), run, [&](int64_t begin, int64_t end) {
      Part part{std::vector<Array>(steps_.size())};
      for (int64_t index = begin; index < end; ++index) run_blocks_in(apart[index], part);
    });
    for (size_t output = 0; output < sums_.size(); ++output) {
      if (sums_[output].size() == 0) continue;
      Array narrow(call_.out[output]->dtype(), sums_[output].shape());
      kernels::cast(sums_[output], narrow);
      store(narrow, Shape(all_.size()), output);
    }
  }

 private:
  // The values of the block that ran last.
  struct Part {
    std::vector<Array> values;
    std::optional<Block> block;
  };

  static Shape only(LabelSet labels, Shape shape) {
    for (size_t label = 0; label < shape.size(); ++label)
      shape[label] = (labels >> label & 1) != 0 ? shape[label] : 1;
    return shape;
  }

  static int64_t offset(const Shape& first, const Shape& strides, DType dtype) {
    return std::inner_product(first.begin(), first.end(), strides.begin(), int64_t{0}) * size_of(dtype);
  }

  LabelSet labels_of(size_t output) const { return steps_[steps_.results()[output]].labels; }

  // Sizes the blocks. Labels along which the products are independent are cut first.
  LabelSet cut_labels() {
    const LabelSet choices = scores_ & Equation::labels_in(equation_.output);
    LabelSet heads = choices, cut = 0;
    for (const int value : needed_) {
      if (steps_[value].kind != Steps::Kind::kContract) continue;
      for (const int argument : steps_[value].arguments) heads &= steps_[argument].labels;
    }
    for (const auto& [labels, limit] :
         {std::pair(heads, kScoresInCache), {choices & ~heads, kScoresAtOnce}}) {
      for (const int64_t label : list_of(labels)) {
        int64_t& most = blocks_.most[label];
        most = std::clamp<int64_t>(limit / (element_count(only(scores_, blocks_.most)) / most), 1, most);
        if (blocks_.cuts(label)) cut |= LabelSet{1} << label;
      }
    }
    return cut;
  }

  void load(int input, const Shape& first, Array& part) const {
    const Shape strides = sizes_.strides(list_of(signature_.inputs[input]), all_);
    kernels::copy_box(call_.in[input]->bytes() + offset(first, strides, part.dtype()), strides, part.bytes(),
                      row_major_strides(part.shape()), part.shape(), size_of(part.dtype()));
  }

  void store(const Array& part, const Shape& first, size_t output) const {
    const Shape strides = sizes_.strides(list_of(signature_.outputs[output]), all_);
    kernels::copy_box(part.bytes(), row_major_strides(part.shape()),
                      call_.out[output]->bytes() + offset(first, strides, part.dtype()), strides,
                      part.shape(), size_of(part.dtype()));
  }

  // For an output that several blocks add to. The sum is wide, so that many lose no more than one.
  void add_to_sum(const Array& part, const Shape& first, size_t output) {
    constexpr DType kWide = DType::kFloat64;
    const Shape strides = sizes_.strides(list_of(labels_of(output)), all_),
                dense = row_major_strides(part.shape());
    std::byte* sum = sums_[output].bytes() + offset(first, strides, kWide);
    Array before(kWide, part.shape()), wide(kWide, part.shape());
    kernels::copy_box(sum, strides, before.bytes(), dense, part.shape(), size_of(kWide));
    kernels::cast(part, wide);
    kernels::merge_into(Merge::kSum, kWide, before.bytes(), wide.bytes(), wide.size());
    kernels::copy_box(wide.bytes(), dense, sum, strides, part.shape(), size_of(kWide));
  }

  void compute(const Steps::Step& step, const std::vector<const Array*>& in, const Block& block,
               Array& out) const {
    switch (step.kind) {
      case Steps::Kind::kInput:
        return load(step.input, block.first, out);
      case Steps::Kind::kConstant:
        return kernels::cast(Array::of(step.dtype, out.shape(), {step.constant}), out);
      case Steps::Kind::kApply:
        return kernels::apply(*kernels::find_function(step.function), in, out);
      case Steps::Kind::kCast:
        return kernels::cast(*in[0], out);
      case Steps::Kind::kReduce:
        return kernels::reduce(step.merge, *in[0], out);
      case Steps::Kind::kContract:
        return contract(step, *in[0], *in[1], out);
      case Steps::Kind::kBroadcast:
        return kernels::tile(*in[0], out);
    }
  }

  void contract(const Steps::Step& step, const Array& left, const Array& right, Array& out) const {
    const auto squeezed = [](const Array& array, const Shape& labels) -> Array {
      Shape shape = labels;
      for (int64_t& entry : shape) entry = array.shape()[entry];
      return array.view(std::move(shape));
    };
    const Shape a = list_of(steps_[step.arguments[0]].labels), b = list_of(steps_[step.arguments[1]].labels),
                kept = list_of(step.labels);
    Array result = squeezed(out, kept);
    kernels::contract(squeezed(left, a), a, squeezed(right, b), b, kept, result);
  }

  // What is the same as for the last block stays, as a mask does from head to head.
  void move_to(const Block& block, Part& part) const {
    LabelSet moved = 0;
    for (const int64_t label : all_) {
      if (part.block && part.block->first[label] != block.first[label]) moved |= LabelSet{1} << label;
    }
    std::vector<const Array*> in;
    for (const int value : needed_) {
      if (part.block && (depends_[value] & moved) == 0) continue;
      const Steps::Step& step = steps_[value];
      in.clear();
      for (const int argument : step.arguments) in.push_back(&part.values[argument]);
      Array& out = part.values[value];
      if (Shape shape = only(step.labels, block.shape); shape != out.shape())
        out = Array(step.dtype, std::move(shape));
      compute(step, in, block, out);
    }
    part.block = block;
  }

  void run_blocks_in(const Block& outer, Part& part) {
    const Blocks blocks{outer.shape, blocks_.most};
    for (int64_t index = 0; index < blocks.count(); ++index) {
      Block block = blocks[index];
      for (const int64_t label : all_) block.first[label] += outer.first[label];
      move_to(block, part);
      for (size_t output = 0; output < sums_.size(); ++output) {
        const Array& result = part.values[steps_.results()[output]];
        sums_[output].size() == 0 ? store(result, block.first, output)
                                  : add_to_sum(result, block.first, output);
      }
    }
  }

  const Call& call_;
  const Signature& signature_;
  Equation equation_;
  Steps steps_;
  std::vector<int> needed_;
  LocalSizes sizes_;
  Shape all_;
  Blocks blocks_;
  LabelSet scores_ = 0;
  std::vector<LabelSet> depends_;  // By value: its labels, and those of all that it is made from.
  std::vector<Array> sums_;        // By output. Empty unless several blocks add to it.
};

void attention_kernel(const Call& call) {
  if (!zero_if_idle(call)) AttentionRunner(call).run();
}

void price_attention(const NodeView& view, const Sharding& sharding, Work& work) {
  const Equation equation = Equation::from(view.attributes());
  const Steps steps = steps_of(view, equation);
  const LocalSizes sizes(equation, sharding, 0);
  for (const int value : steps.needed()) {
    const Steps::Step& step = steps[value];
    if (step.kind != Steps::Kind::kContract) {
      if (!step.arguments.empty())
        work.operations += static_cast<double>(sizes.count(step.labels | steps[step.arguments[0]].labels));
      continue;
    }
    const LabelSet a = steps[step.arguments[0]].labels, b = steps[step.arguments[1]].labels;
    work.products.push_back(sizes.product(a, b, a & ~step.labels));
  }
}

std::vector<TensorId> attention_gradient(const Pullback& back) {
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
                              .signatures = attention_signatures,
                              .kernel = attention_kernel,
                              .gradient = attention_gradient,
                              .price = price_attention};

const Primitive kAttentionGradient = {.name = "AttentionGradient",
                                      .min_inputs = 2,
                                      .max_inputs = kAnyNumber,
                                      .signatures = gradient_signature,
                                      .kernel = attention_kernel,
                                      .price = price_attention};

}  // namespace shardplan::primitives
