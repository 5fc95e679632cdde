// A chain of element-wise steps as one kernel, which reads its inputs and writes its outputs once. It may end
// in a reduction, which is then its only output.
#include <algorithm>

#include "common/parallel.h"
#include "graph/primitives/all.h"
#include "graph/primitives/blocks.h"
#include "graph/primitives/chain.h"
#include "graph/primitives/elementwise.h"
#include "kernels/convert.h"

namespace shardplan::primitives {
namespace {

using Kind = Chain::Kind;
using Steps = std::vector<Chain::Step>;

// The values of a few steps on a block of so many elements fit in the cache.
constexpr int64_t kBlockElements = 1 << 13;
// A thread takes so many blocks at a time, and uses the same buffers for them all.
constexpr int64_t kBlocksInARun = 16;

bool reduces(const NodeView& view) { return view.attributes().has("merge"); }

std::vector<DType> dtypes_of(const NodeView& view, const Steps& steps) {
  if (std::ranges::count(steps, Kind::kInput, &Chain::Step::kind) != std::ssize(view.node.inputs))
    fail("its steps do not read its {} inputs", view.node.inputs.size());
  std::vector<DType> dtypes, operands;
  dtypes.reserve(steps.size());
  size_t input = 0;
  for (const Chain::Step& step : steps) {
    operands.clear();
    for (const int argument : step.arguments) operands.push_back(dtypes[argument]);
    dtypes.push_back(step.kind == Kind::kInput ? view.input(input++).dtype()
                     : step.kind == Kind::kApply
                         ? kernels::result_dtype(*kernels::find_function(step.function), operands)
                         : step.dtype);
  }
  return dtypes;
}

// For each step, the factors along which its value varies, one bit each.
std::vector<uint64_t> spans_of(const Signature& signature, const Steps& steps) {
  std::vector<uint64_t> spans;
  spans.reserve(steps.size());
  size_t input = 0;
  for (const Chain::Step& step : steps) {
    uint64_t span = 0;
    for (const int argument : step.arguments) span |= spans[argument];
    if (step.kind == Kind::kInput) {
      for (const std::vector<int>& dim : signature.inputs[input++])
        span |= dim.empty() ? 0 : uint64_t{1} << dim[0];
    }
    spans.push_back(span);
  }
  return spans;
}

// Whether every step is linear in all that is not a constant.
bool is_linear(const Steps& steps, const std::vector<DType>& dtypes) {
  return std::ranges::all_of(steps, [&](const Chain::Step& step) {
    if (step.arguments.empty()) return true;
    std::vector<Array> values(step.arguments.size());
    std::vector<const Array*> constants(step.arguments.size());
    std::vector<int> variables;
    for (int i = 0; i < std::ssize(step.arguments); ++i) {
      const Chain::Step& operand = steps[step.arguments[i]];
      if (operand.kind == Kind::kConstant) {
        constants[i] = &(values[i] = operand.constant());
      } else {
        variables.push_back(i);
      }
    }
    const DType first = dtypes[step.arguments[0]];
    return !variables.empty() &&
           (step.kind == Kind::kCast ? widens(first, step.dtype)
                                     : variables == linear_operands(step.function, first, constants));
  });
}

std::vector<Signature> fused_signatures(const NodeView& view) {
  const Steps steps = Chain::steps_of(view.attributes());
  const std::vector<DType> dtypes = dtypes_of(view, steps);
  const std::vector<int64_t> results = view.attributes().integers("results");
  if (results.empty() || (reduces(view) && results.size() > 1))
    fail("it cannot have {} results", results.size());

  Signature signature = broadcasting(view, DType::kBool);
  const Signature::Operand all = std::move(signature.outputs.front());
  signature.outputs.clear();
  signature.output_elements.clear();
  const std::vector<uint64_t> spans = spans_of(signature, steps);
  for (const int64_t result : results) {
    if (result < 0 || result >= std::ssize(steps)) fail("it has no step {}", result);
    if (spans[result] != (uint64_t{1} << all.size()) - 1)
      fail("its step {} is smaller than its inputs", result);
    signature.add_output(all, {dtypes[result]});
  }
  if (reduces(view)) reduce_output(view.attributes(), signature);
  if (signature.merge == Merge::kSum && is_linear(steps, dtypes)) {
    std::vector<int>& group = signature.linear_groups.emplace_back(view.node.inputs.size());
    for (int i = 0; i < std::ssize(group); ++i) group[i] = i;
  }
  return {std::move(signature)};
}

// Each is one stretch of memory in every array that broadcasts to the whole: single indices, then a range,
// then whole dimensions.
Blocks blocks_of(const Shape& whole) {
  Shape most(whole.size());
  int64_t room = kBlockElements;
  for (size_t dim = whole.size(); dim-- > 0;) {
    most[dim] = std::clamp<int64_t>(whole[dim], 1, room);
    room = most[dim] < whole[dim] ? 1 : room / most[dim];
  }
  return {whole, std::move(most)};
}

Array part_of(const Array& array, const Block& block) {
  Shape shape = array.shape();
  int64_t start = 0;
  for (size_t own = 0, dim = block.shape.size() - shape.size(); own < shape.size(); ++own, ++dim) {
    if (shape[own] == 1) continue;
    start = start * shape[own] + block.first[dim];
    shape[own] = block.shape[dim];
  }
  return array.view(std::move(shape), start);
}

Shape shape_of(const std::vector<const Array*>& operands) {
  std::vector<Shape> shapes;
  shapes.reserve(operands.size());
  for (const Array* operand : operands) shapes.push_back(operand->shape());
  return broadcast(shapes);
}

class FusedRunner {
 public:
  explicit FusedRunner(const Call& call)
      : call_(call),
        steps_(Chain::steps_of(call.attributes())),
        dtypes_(dtypes_of(call, steps_)),
        results_(call.attributes().integers("results")),
        blocks_(blocks_of(shape_of(call.in))),
        functions_(steps_.size()),
        homes_(steps_.size()) {
    size_t input = 0;
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (steps_[i].kind == Kind::kInput) homes_[i] = call.in[input++];
      if (steps_[i].kind == Kind::kApply) functions_[i] = kernels::find_function(steps_[i].function);
    }
  }

  void write_outputs() {
    for (size_t i = 0; i < results_.size(); ++i) {
      if (!steps_[results_[i]].arguments.empty()) homes_[results_[i]] = call_.out[i];
    }
    for_each_block(kBlocksInARun, [&](const Block& block, const std::vector<Array>& values) {
      for (size_t i = 0; i < results_.size(); ++i) {
        if (homes_[results_[i]] == call_.out[i]) continue;
        Array part = part_of(*call_.out[i], block);
        kernels::cast(values[results_[i]], part);
      }
    });
  }

  void reduce() const {
    const Merge merge = parse_merge(call_.attributes().text("merge"));
    Array& out = *call_.out[0];
    Shape kept = blocks_.whole;
    bool blocks_share_totals = element_count(kept) == 0;
    for (const int64_t axis : call_.attributes().integers("axes")) {
      const int dim = normalize_axis(axis, kept.size());
      kept[dim] = 1;
      blocks_share_totals |= blocks_.cuts(dim);
    }
    if (!blocks_share_totals) {
      const Reshaped with_all_dimensions(out, kept);
      return for_each_block(kBlocksInARun, [&](const Block& block, const std::vector<Array>& values) {
        Array part = part_of(out, block);
        kernels::reduce(merge, values[results_[0]], part);
      });
    }
    // The blocks' totals must not each be rounded, and one thread adds them up in order.
    const DType dtype = is_float(out.dtype()) ? DType::kFloat64 : out.dtype();
    Array total(dtype, kept);
    kernels::fill_identity(merge, total);
    for_each_block(blocks_.count() + 1, [&](const Block& block, const std::vector<Array>& values) {
      Array into = part_of(total, block), part(dtype, into.shape());
      kernels::reduce(merge, kernels::viewed_as(values[results_[0]], dtype), part);
      kernels::merge_into(merge, dtype, part.bytes(), into.bytes(), part.size());
    });
    kernels::cast(total, out);
  }

 private:
  template <class Finish>
  void for_each_block(int64_t run, const Finish& finish) const {
    parallel_for(blocks_.count(), run, [&](int64_t begin, int64_t end) {
      std::vector<Array> values(steps_.size());
      std::optional<Shape> last;
      for (int64_t index = begin; index < end; ++index) {
        const Block block = blocks_[index];
        run_steps(block, last != block.shape, values);
        finish(block, values);
        last = block.shape;
      }
    });
  }

  void run_steps(const Block& block, bool is_new_shape, std::vector<Array>& values) const {
    std::vector<const Array*> operands;
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Chain::Step& step = steps_[i];
      operands.clear();
      for (const int argument : step.arguments) operands.push_back(&values[argument]);
      if (homes_[i] != nullptr) {
        values[i] = part_of(*homes_[i], block);
      } else if (is_new_shape) {
        values[i] = step.kind == Kind::kConstant ? step.constant() : Array(dtypes_[i], shape_of(operands));
      }
      if (step.kind == Kind::kCast) kernels::cast(*operands[0], values[i]);
      if (step.kind == Kind::kApply) kernels::apply(*functions_[i], operands, values[i]);
    }
  }

  const Call& call_;
  Steps steps_;
  std::vector<DType> dtypes_;
  std::vector<int64_t> results_;
  Blocks blocks_;
  // By step.
  std::vector<const kernels::Function*> functions_;
  std::vector<const Array*> homes_;  // The input or output in which its value lies, if any.
};

void fused_kernel(const Call& call) {
  FusedRunner runner(call);
  return reduces(call) ? runner.reduce() : runner.write_outputs();
}

void price_fused(const NodeView& view, const Sharding& sharding, Work& work) {
  int64_t elements = sharding.outputs[0].tile_size();
  for (const TensorLayout& input : sharding.inputs) elements = std::max(elements, input.tile_size());
  const auto computes = [](const Chain::Step& step) { return !step.arguments.empty(); };
  const int64_t steps =
      std::ranges::count_if(Chain::steps_of(view.attributes()), computes) + (reduces(view) ? 1 : 0);
  work.operations = static_cast<double>(elements) * static_cast<double>(steps);
}

}  // namespace

const Primitive kFused = {.name = "Fused",
                          .max_inputs = kAnyNumber,
                          .signatures = fused_signatures,
                          .kernel = fused_kernel,
                          .price = price_fused};

}  // namespace shardplan::primitives
