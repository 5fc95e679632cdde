#include "executor/audit.h"

#include <algorithm>
#include <cmath>

#include "common/fail.h"
#include "executor/difference.h"
#include "executor/microbatches.h"
#include "executor/simulation.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

double largest_finite(const Array& array) {
  double largest = 0;
  if (!is_float(array.dtype())) return largest;
  for (const double x : array.to_doubles()) {
    if (std::isfinite(x)) largest = std::max(largest, std::abs(x));
  }
  return largest;
}

class Auditor {
 public:
  Auditor(const Plan& plan, const Values& sources)
      : plan_(plan),
        graph_(plan.graph),
        program_(plan.program),
        sources_(sources),
        simulation_(plan, sources) {}

  void run(const RunResult& earlier) {
    const Values first = microbatch_of(plan_.imported, sources_, 0);
    for (const BufferId id : program_.sources)
      require(id, *first.at(plan_.origins[program_.buffers[id].tensor]), 0, "arriving");
    simulation_.play([&](const Instruction& instruction) { audit(instruction); });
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

  // What the imported graph makes of these inputs, so that a wrong rewrite cannot pass for rounding. Most
  // tensors of a training step have no origin, and there nothing passes that the outputs do not bear out.
  std::vector<Value> as_imported(const Node& node, const std::vector<Value>& inputs) const {
    if (graph_.is_training_step()) return evaluate_node(graph_, node, inputs);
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
      // Addends that are widened were merged here with the rounding of their own dtype.
      const DType wide = graph_[program_.buffers[instruction.outputs[0]].tensor].dtype();
      scale = std::max(scale, addends_of(id) * std::max(1.0, rounding_of(value.dtype()) / rounding_of(wide)));
    }
    simulation_.run(instruction);
    if (const Move* move = instruction.move()) {
      require(instruction.outputs[0], *values[0], scale, fmt::format("its {}", name_of(move->step.kind)));
    } else {
      const Node& node = graph_.nodes()[instruction.compute()->node];
      values = as_imported(node, values);
      for (size_t i = 0; i < values.size(); ++i) {
        if (node.primitive->name.starts_with("Attention")) scale = largest_finite(*values[i]);
        if (adds_up(node)) scale = std::max({scale, term, largest_finite(*values[i])});
        require(instruction.outputs[i], *values[i], scale, graph_.ops()[node.op].label());
      }
    }
  }

  const Plan& plan_;
  const Graph& graph_;
  const Program& program_;
  const Values& sources_;
  Simulation simulation_;
};

}  // namespace

void audit(const Plan& plan, const Values& sources, const RunResult& earlier) {
  Auditor(plan, sources).run(earlier);
}

}  // namespace shardplan
