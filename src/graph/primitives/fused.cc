// A chain of element-wise steps as one kernel, which reads its inputs and writes its outputs once. It may end
// in a reduction, which is then its only output.
#include <algorithm>
#include <cstring>

#include "graph/primitives/all.h"
#include "graph/primitives/chain.h"
#include "graph/primitives/elementwise.h"

namespace shardplan::primitives {
namespace {

using Kind = Chain::Kind;
using Steps = std::vector<Chain::Step>;

// The values of a few steps on a block of so many elements fit in the cache.
constexpr int64_t kBlockElements = 1 << 13;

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

std::vector<Signature> signature_of(const NodeView& view) {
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

// A box that is one stretch of memory in every array that broadcasts to the whole: single indices, then a
// range, then whole dimensions.
class Block {
 public:
  explicit Block(const Shape& whole) : whole_(whole), first_(whole.size()), most_(whole.size()) {
    int64_t room = kBlockElements;
    for (size_t dim = whole.size(); dim-- > 0;) {
      most_[dim] = std::clamp<int64_t>(whole[dim], 1, room);
      room = most_[dim] < whole[dim] ? 1 : room / most_[dim];
    }
  }

  bool cuts(size_t dim) const { return most_[dim] < whole_[dim]; }

  // Returns false after the last one.
  bool advance() {
    for (size_t dim = whole_.size(); dim-- > 0;) {
      if ((first_[dim] += most_[dim]) < whole_[dim]) return true;
      first_[dim] = 0;
    }
    return false;
  }

  // The shape of an array's part, and the element at which it starts.
  std::pair<Shape, int64_t> within(const Array& array) const {
    Shape shape = array.shape();
    int64_t start = 0;
    for (size_t own = 0, dim = whole_.size() - shape.size(); own < shape.size(); ++own, ++dim) {
      if (shape[own] == 1) continue;
      start = start * shape[own] + first_[dim];
      shape[own] = std::min(most_[dim], whole_[dim] - first_[dim]);
    }
    return {std::move(shape), start};
  }

 private:
  Shape whole_;
  Shape first_;
  Shape most_;
};

Array converted(const Array& array, DType dtype) {
  Array result(dtype, array.shape());
  kernels::cast(array, result);
  return result;
}

class Runner {
 public:
  explicit Runner(const Call& call)
      : call_(call),
        steps_(Chain::steps_of(call.attributes())),
        dtypes_(dtypes_of(call, steps_)),
        results_(call.attributes().integers("results")),
        whole_(shape_of(call.in)),
        block_(whole_) {}

  void write_outputs() {
    for (bool more = element_count(whole_) > 0; more; more = block_.advance()) {
      const std::vector<Array> values = run_steps();
      for (size_t i = 0; i < results_.size(); ++i) {
        Array& out = *call_.out[i];
        const Array& part = values[results_[i]];
        std::memcpy(out.bytes() + block_.within(out).second * size_of(out.dtype()), part.bytes(),
                    part.byte_size());
      }
    }
  }

  void reduce() {
    const Merge merge = parse_merge(call_.attributes().text("merge"));
    Array& out = *call_.out[0];
    Shape kept = whole_;
    DType dtype = out.dtype();
    for (const int64_t axis : call_.attributes().integers("axes")) {
      const int dim = normalize_axis(axis, kept.size());
      kept[dim] = 1;
      // The blocks' totals must not each be rounded.
      if (block_.cuts(dim) && is_float(dtype)) dtype = DType::kFloat64;
    }
    Array total(dtype, kept);
    kernels::fill_identity(merge, total);
    for (bool more = element_count(whole_) > 0; more; more = block_.advance()) {
      const auto [shape, start] = block_.within(total);
      Array part(dtype, shape);
      kernels::reduce(merge, converted(run_steps()[results_[0]], dtype), part);
      kernels::merge_into(merge, dtype, part.bytes(), total.bytes() + start * size_of(dtype), part.size());
    }
    kernels::cast(total, out);
  }

 private:
  static Shape shape_of(const std::vector<const Array*>& operands) {
    std::vector<Shape> shapes;
    shapes.reserve(operands.size());
    for (const Array* operand : operands) shapes.push_back(operand->shape());
    return broadcast(shapes);
  }

  // The inputs are copied, so an output may take over the buffer of one.
  std::vector<Array> run_steps() const {
    std::vector<Array> values;
    values.reserve(steps_.size());
    size_t input = 0;
    for (const Chain::Step& step : steps_) {
      if (step.kind == Kind::kInput) {
        const Array& array = *call_.in[input++];
        const auto [shape, start] = block_.within(array);
        values.push_back(array.view(shape, start).clone());
      } else if (step.kind == Kind::kConstant) {
        values.push_back(step.constant());
      } else if (step.kind == Kind::kCast) {
        values.push_back(converted(values[step.arguments[0]], step.dtype));
      } else {
        std::vector<const Array*> operands;
        operands.reserve(step.arguments.size());
        for (const int argument : step.arguments) operands.push_back(&values[argument]);
        Array out(dtypes_[values.size()], shape_of(operands));
        kernels::apply(*kernels::find_function(step.function), operands, out);
        values.push_back(std::move(out));
      }
    }
    return values;
  }

  const Call& call_;
  Steps steps_;
  std::vector<DType> dtypes_;
  std::vector<int64_t> results_;
  Shape whole_;
  Block block_;
};

void kernel(const Call& call) {
  Runner runner(call);
  return reduces(call) ? runner.reduce() : runner.write_outputs();
}

}  // namespace

const Primitive kFused = {
    .name = "Fused", .max_inputs = kAnyNumber, .signatures = signature_of, .kernel = kernel};

}  // namespace shardplan::primitives
