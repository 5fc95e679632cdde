// Attention as one primitive: the steps from the product of queries and keys, through masks and the softmax,
// to the product with the values. They are the very steps that were written out, so any scale, bias or mask
// works. They run on a few queries at a time, and no scores or masks are stored.
//
// The keys and the width of a head stay whole. Batch, heads and queries may be split.
#include <algorithm>

#include "graph/primitives/labelled.h"

namespace shardplan::primitives {
namespace {

using Step = Equation::Step;

// The most scores that the kernel holds at once, where one query's are no more.
constexpr int64_t kScoresAtOnce = 1 << 18;

std::string_view after_colon(const Step& step) {
  return std::string_view(step.function).substr(step.function.find(':') + 1);
}

DType dtype_of(const Step& step, const std::vector<DType>& arguments) {
  const bool reduces = step.function.starts_with("Reduce:"), casts = step.function.starts_with("Cast:");
  const bool contracts = step.function == "Contract";
  const kernels::Function* function = kernels::find_function(step.function);
  const int arity = function != nullptr ? kernels::arity(*function)
                    : contracts         ? 2
                    : reduces || casts  ? 1
                                        : 0;
  if (std::ssize(arguments) != arity || (step.summed != 0 && !contracts && !reduces) ||
      ((contracts || reduces) && (!is_float(arguments.front()) || arguments.front() != arguments.back())) ||
      (reduces && parse_merge(after_colon(step)) > Merge::kMin)) {
    fail("its step '{}' is malformed", step.function);
  }
  return function != nullptr ? kernels::result_dtype(*function, arguments)
         : casts             ? parse_dtype(after_colon(step))
                             : arguments[0];
}

std::vector<Signature> signature_of(const NodeView& view) {
  const Equation equation = Equation::from(view.attributes());
  if (equation.inputs.size() != view.node.inputs.size() || !equation.label_sets())
    fail("its steps do not give its output");
  std::vector<DType> dtypes;
  for (const TensorId input : view.node.inputs) dtypes.push_back(view.graph[input].dtype());
  for (const Step& step : equation.steps) {
    std::vector<DType> arguments;
    for (const int argument : step.arguments) arguments.push_back(dtypes[argument]);
    dtypes.push_back(dtype_of(step, arguments));
  }
  return {labelled_signature(view, equation, FactorKind::kWhole, dtypes.back())};
}

// Every value has a dimension for every label, of size 1 where it lacks it, so that they broadcast.
class Runner {
 public:
  explicit Runner(const Call& call)
      : call_(call),
        equation_(Equation::from(call.attributes())),
        sets_(*equation_.label_sets()),
        sizes_(equation_, call.sharding, call.position),
        part_(sizes_) {
    all_ = list_of((LabelSet{1} << equation_.sizes.size()) - 1);
  }

  void run() {
    const LabelSet scores =
        *std::ranges::max_element(sets_.begin() + std::ssize(equation_.inputs), sets_.end(), {},
                                  [&](LabelSet labels) { return sizes_.count(labels); });
    const Shape choices = list_of(scores & sets_.back());
    if (choices.empty()) return run_part(0, 0);
    const int64_t label = std::ranges::max(choices, {}, [&](int64_t choice) { return sizes_[choice]; });
    const int64_t step = std::max<int64_t>(1, kScoresAtOnce / (sizes_.count(scores) / sizes_[label]));
    for (int64_t first = 0; first < sizes_[label]; first += step) {
      part_[label] = std::min(step, sizes_[label] - first);
      run_part(label, first);
    }
  }

 private:
  Shape shape_of(LabelSet labels) const {
    Shape shape = part_.of(all_);
    for (const int64_t label : all_) shape[label] = (labels >> label & 1) != 0 ? shape[label] : 1;
    return shape;
  }

  Array apply(const Step& step, LabelSet labels, const std::vector<Array>& values) const {
    std::vector<const Array*> in;
    std::vector<DType> dtypes;
    for (const int argument : step.arguments) dtypes.push_back(in.emplace_back(&values[argument])->dtype());
    Array out(dtype_of(step, dtypes), shape_of(labels));
    if (step.function == "Contract") {
      const Shape a = list_of(sets_[step.arguments[0]]), b = list_of(sets_[step.arguments[1]]),
                  kept = list_of(labels);
      const Reshaped result(out, part_.of(kept));
      kernels::contract(in[0]->view(part_.of(a)), a, in[1]->view(part_.of(b)), b, kept, out);
    } else if (step.function.starts_with("Reduce:")) {
      kernels::reduce(parse_merge(after_colon(step)), *in[0], out);
    } else if (step.function.starts_with("Cast:")) {
      kernels::cast(*in[0], out);
    } else {
      kernels::apply(*kernels::find_function(step.function), in, out);
    }
    return out;
  }

  // The part starts at `first` along `label`.
  void run_part(int64_t label, int64_t first) const {
    const auto offset = [&](const Shape& strides, const Array& array) {
      return first == 0 ? 0 : first * strides[label] * size_of(array.dtype());
    };
    std::vector<Array> values;
    for (const Array* input : call_.in) {
      const Shape strides = sizes_.strides(list_of(equation_.inputs[values.size()]), all_);
      Array& own = values.emplace_back(input->dtype(), shape_of(sets_[values.size()]));
      kernels::copy_box(input->bytes() + offset(strides, *input), strides, own.bytes(),
                        row_major_strides(own.shape()), own.shape(), size_of(own.dtype()));
    }
    for (const Step& step : equation_.steps) values.push_back(apply(step, sets_[values.size()], values));
    Array& out = *call_.out[0];
    const Shape strides = sizes_.strides(list_of(equation_.output), all_);
    kernels::copy_box(values.back().bytes(), row_major_strides(values.back().shape()),
                      out.bytes() + offset(strides, out), strides, values.back().shape(),
                      size_of(out.dtype()));
  }

  const Call& call_;
  Equation equation_;
  std::vector<LabelSet> sets_;
  LocalSizes sizes_;
  LocalSizes part_;
  Shape all_;
};

void kernel(const Call& call) {
  if (!zero_if_idle(call)) Runner(call).run();
}

void price(const NodeView& view, const Sharding& sharding, Work& work) {
  const Equation equation = Equation::from(view.attributes());
  const std::vector<LabelSet> sets = *equation.label_sets();
  const LocalSizes sizes(equation, sharding, 0);
  for (const Step& step : equation.steps) {
    if (step.function == "Contract")
      work.products.push_back(sizes.product(sets[step.arguments[0]], sets[step.arguments[1]], step.summed));
  }
}

}  // namespace

const Primitive kAttention = {.name = "Attention",
                              .max_inputs = kAnyNumber,
                              .signatures = signature_of,
                              .kernel = kernel,
                              .price = price};

}  // namespace shardplan::primitives
