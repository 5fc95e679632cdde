#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/fail.h"
#include "executor/simulation.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

// The share of a sum's size by which adding in another order may change it.
double rounding_of(DType dtype) {
  switch (dtype) {
    case DType::kFloat64:
      return 1e-12;
    case DType::kFloat32:
      return 1e-5;
    case DType::kFloat16:
      return 2e-3;
    default:
      return 1.6e-2;
  }
}

double largest_finite(const Array& array) {
  double largest = 0;
  if (!is_float(array.dtype())) return largest;
  for (const double x : array.to_doubles()) {
    if (std::isfinite(x)) largest = std::max(largest, std::abs(x));
  }
  return largest;
}

std::string index_of(int64_t element, const Shape& shape) {
  Shape index = row_major_strides(shape);
  for (size_t dim = 0; dim < shape.size(); ++dim) index[dim] = element / index[dim] % shape[dim];
  return to_string(index);
}

// Describes the first element that is off. Floats may be off by the rounding of their own size plus `scale`.
std::optional<std::string> difference(const Array& got, const Array& expected, double scale) {
  if (got.size() == 0 || std::memcmp(got.bytes(), expected.bytes(), got.byte_size()) == 0)
    return std::nullopt;
  const auto first = [&](const auto& a, const auto& b, const auto& agree) -> std::optional<std::string> {
    const auto [x, y] = std::ranges::mismatch(a, b, agree);
    if (x == a.end()) return std::nullopt;
    return fmt::format("element {} is {}, but should be {}", index_of(x - a.begin(), got.shape()), *x, *y);
  };
  if (!is_float(got.dtype())) return first(got.to_integers(), expected.to_integers(), std::equal_to());
  const double rounding = rounding_of(got.dtype());
  return first(got.to_doubles(), expected.to_doubles(), [&](double x, double y) {
    if (!std::isfinite(x) || !std::isfinite(y)) return x == y || (std::isnan(x) && std::isnan(y));
    return std::abs(x - y) <= rounding * (std::abs(y) + scale);
  });
}

// Checks each instruction against the unsharded op on the very inputs that the devices had, so that no error
// is carried from one to the next.
class Auditor {
 public:
  Auditor(const Plan& plan, const Values& sources)
      : plan_(plan),
        graph_(plan.graph),
        program_(plan.program),
        sources_(sources),
        simulation_(plan, sources) {}

  void run(const RunResult& earlier) {
    for (const BufferId id : program_.sources)
      require(id, *sources_.at(plan_.origins[program_.buffers[id].tensor]), 0, "arriving");
    for (const Instruction& instruction : program_.instructions) audit(instruction);
    for (size_t i = 0; i < program_.results.size(); ++i)
      require(program_.results[i], *earlier.outputs[i], 0, "leaving");
  }

 private:
  // The largest addend, or 0 where nothing is added.
  double addends_of(BufferId id) const {
    const TensorLayout& layout = program_.buffers[id].layout;
    double largest = 0;
    if (layout.pending().empty() || layout.merge() != Merge::kSum) return largest;
    for (const Array& shard : simulation_.shards(id)) largest = std::max(largest, largest_finite(shard));
    return largest * std::sqrt(group_size(layout.pending()));
  }

  static bool adds_up(const Node& node) {
    const Signature& signature = node.signatures.front();
    return signature.merge == Merge::kSum && std::ranges::any_of(signature.factors, [](const Factor& factor) {
             return factor.kind == FactorKind::kReduced || factor.kind == FactorKind::kScanned;
           });
  }

  void require(BufferId id, const Array& expected, double scale, const std::string& when) const {
    const Buffer& buffer = program_.buffers[id];
    if (const auto off = difference(simulation_.value(id), expected, std::max(scale, addends_of(id)))) {
      throw Failure(fmt::format("{} in {} is wrong after {}: {}", graph_.describe(buffer.tensor),
                                to_string(buffer.layout), when, *off));
    }
  }

  // What the imported graph makes of these inputs, so that a wrong rewrite cannot pass for rounding.
  std::vector<Value> as_imported(const Node& node, const std::vector<Value>& inputs) const {
    Values given = sources_;
    std::vector<TensorId> wanted;
    for (size_t i = 0; i < inputs.size(); ++i) given[plan_.origins[node.inputs[i]]] = inputs[i];
    for (const TensorId output : node.outputs) wanted.push_back(plan_.origins[output]);
    return std::ranges::min(wanted) < 0 ? evaluate_node(graph_, node, inputs)
                                        : evaluate(plan_.imported, wanted, given);
  }

  void audit(const Instruction& instruction) {
    std::vector<Value> values;
    double scale = 0, term = 1;
    for (const BufferId id : instruction.inputs) {
      const Array& value = *values.emplace_back(std::make_shared<Array>(simulation_.value(id)));
      if (is_float(value.dtype())) term *= largest_finite(value);
      scale = std::max(scale, addends_of(id));
    }
    simulation_.run(instruction);
    if (const Move* move = instruction.move()) {
      require(instruction.outputs[0], *values[0], scale, fmt::format("its {}", name_of(move->step.kind)));
    } else {
      const Node& node = graph_.nodes()[instruction.compute()->node];
      values = as_imported(node, values);
      if (node.primitive->name == "Attention") scale = largest_finite(*values[0]);
      if (adds_up(node)) scale = std::max({scale, term, largest_finite(*values[0])});
      for (size_t i = 0; i < values.size(); ++i)
        require(instruction.outputs[i], *values[i], scale, graph_.ops()[node.op].label());
    }
    simulation_.free(instruction.frees);
  }

  const Plan& plan_;
  const Graph& graph_;
  const Program& program_;
  const Values& sources_;
  Simulation simulation_;
};

}  // namespace

std::optional<std::string> verify(const Plan& plan, const Values& sources, const RunResult& run) {
  const Graph& graph = plan.imported;
  const std::vector<Value> expected = evaluate(graph, graph.outputs(), sources);
  for (size_t i = 0; i < expected.size(); ++i) {
    // Elements near 0 carry the rounding of the larger terms that they came from, but one outlier excuses
    // nothing.
    std::vector<double> sizes =
        is_float(expected[i]->dtype()) ? expected[i]->to_doubles() : std::vector<double>();
    std::erase_if(sizes, [](double x) { return !std::isfinite(x); });
    const auto middle = sizes.begin() + std::ssize(sizes) / 2;
    std::ranges::nth_element(sizes, middle, {}, [](double x) { return std::abs(x); });
    const auto off = difference(*run.outputs[i], *expected[i], sizes.empty() ? 0 : 2 * std::abs(*middle));
    if (!off) continue;
    const std::string how = fmt::format("output {} differs from the unsharded run ({})",
                                        graph.describe(graph.outputs()[i]), *off);
    within(how, [&] { Auditor(plan, sources).run(run); });
    return how;
  }
  return std::nullopt;
}

}  // namespace shardplan
