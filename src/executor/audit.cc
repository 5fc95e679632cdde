#include "executor/audit.h"

#include <algorithm>
#include <cmath>

#include "common/fail.h"
#include "executor/devices.h"
#include "executor/difference.h"
#include "executor/microbatches.h"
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

// Only the leader has values, and judges. The other processes go through the same motions.
class Auditor {
 public:
  Auditor(const Plan& plan, const Values& sources, World& world)
      : plan_(plan),
        graph_(plan.graph),
        program_(plan.program),
        sources_(sources),
        world_(world),
        devices_(plan, world,
                 [this](const Buffer& source, int64_t microbatch) { return hand_out(source, microbatch); }) {}

  void run(const RunResult& earlier) {
    devices_.start_step();
    for (const BufferId id : program_.sources) {
      if (const Seen seen = look_at(id); seen.value)
        require(seen, *value_of(program_.buffers[id], 0), 0, "arriving");
    }
    devices_.play([&](const Instruction& instruction) { audit(instruction); });
    for (size_t i = 0; i < program_.results.size(); ++i) {
      if (const Seen seen = look_at(program_.results[i]); seen.value)
        require(seen, *earlier.outputs[i], 0, "leaving");
    }
  }

 private:
  struct Seen {
    const Buffer& buffer;
    Value value;
    double addends;  // The largest addend, or 0 where nothing is added.
  };

  Value value_of(const Buffer& source, int64_t microbatch) const {
    const TensorId origin = plan_.origins[source.tensor];
    return microbatch_of(plan_.imported, {{origin, sources_.at(origin)}}, microbatch).at(origin);
  }

  // After the first step, only the leader knows the sources.
  Shards hand_out(const Buffer& source, int64_t microbatch) const {
    const Transport& transport = devices_.transport();
    const ElementType& type = graph_[source.tensor].element;
    Shards own;
    if (!world_.leads()) {
      Array& shard = own.emplace_back(allocate(type, source.layout.shape_at(transport.held().begin)));
      world_.receive(0, std::span(shard.bytes(), shard.byte_size()));
      return own;
    }
    Shards all = scatter(*value_of(source, microbatch), source.layout, type);
    for (int64_t position = 0; position < std::ssize(all); ++position) {
      Array& shard = all[position];
      const int process = transport.process_at(position);
      process == 0 ? own.push_back(std::move(shard))
                   : world_.send(process, std::span(shard.bytes(), shard.byte_size()));
    }
    return own;
  }

  Seen look_at(BufferId id) const {
    const Buffer& buffer = program_.buffers[id];
    const bool is_added = !buffer.layout.pending().empty() && buffer.layout.merge() == Merge::kSum;
    double largest = 0;
    Value value = devices_.value(id, [&](const Array& shard) {
      if (is_added) largest = std::max(largest, largest_finite(shard));
    });
    return {buffer, std::move(value), largest * std::sqrt(group_size(buffer.layout.pending()))};
  }

  std::vector<Seen> look_at(const std::vector<BufferId>& ids) const {
    std::vector<Seen> seen;
    seen.reserve(ids.size());
    for (const BufferId id : ids) seen.push_back(look_at(id));
    return seen;
  }

  static bool adds_up(const Node& node) {
    const Signature& signature = node.signatures.front();
    return signature.merge == Merge::kSum && std::ranges::any_of(signature.factors, [](const Factor& factor) {
             return factor.kind == FactorKind::kReduced || factor.kind == FactorKind::kScanned;
           });
  }

  void require(const Seen& seen, const Array& expected, double scale, const std::string& when) const {
    const Buffer& buffer = seen.buffer;
    if (const auto off = difference(*seen.value, expected, std::max(scale, seen.addends))) {
      throw Failure(fmt::format("{} in {} is wrong after {}: {}", graph_.describe(buffer.tensor),
                                to_string(buffer.layout), when, *off));
    }
  }

  // What the imported graph makes of these inputs, so that a wrong rewrite cannot pass for rounding. Most
  // tensors of a training step have no origin, and there nothing passes that the outputs do not bear out.
  std::vector<Value> as_imported(const Node& node, const std::vector<Value>& inputs) {
    if (graph_.is_training_step()) return evaluate_node(graph_, node, inputs);
    std::vector<TensorId> wanted;
    wanted.reserve(node.outputs.size());
    for (const TensorId output : node.outputs) wanted.push_back(plan_.origins[output]);
    if (std::ranges::min(wanted) < 0) return evaluate_node(graph_, node, inputs);
    for (size_t i = 0; i < inputs.size(); ++i) given_[plan_.origins[node.inputs[i]]] = inputs[i];
    std::vector<Value> values = evaluate(plan_.imported, wanted, given_);
    for (const TensorId input : node.inputs) {
      given_.erase(plan_.origins[input]);
      if (const auto source = sources_.find(plan_.origins[input]); source != sources_.end())
        given_.insert(*source);
    }
    return values;
  }

  void audit(const Instruction& instruction) {
    const std::vector<Seen> inputs = look_at(instruction.inputs);
    devices_.run(instruction);
    const std::vector<Seen> outputs = look_at(instruction.outputs);
    if (!world_.leads()) return;
    std::vector<Value> values;
    double scale = 0, term = 1;
    for (const Seen& input : inputs) {
      const Array& value = *values.emplace_back(input.value);
      if (is_float(value.dtype())) term *= largest_finite(value);
      // Addends that are widened were merged here with the rounding of their own dtype.
      const DType wide = graph_[program_.buffers[instruction.outputs[0]].tensor].dtype();
      scale = std::max(scale, input.addends * std::max(1.0, rounding_of(value.dtype()) / rounding_of(wide)));
    }
    if (const Move* move = instruction.move()) {
      require(outputs[0], *values[0], scale, fmt::format("its {}", name_of(move->step.kind)));
    } else {
      const Node& node = graph_.nodes()[instruction.compute()->node];
      values = as_imported(node, values);
      for (size_t i = 0; i < values.size(); ++i) {
        if (node.primitive->name.starts_with("Attention")) scale = largest_finite(*values[i]);
        if (adds_up(node)) scale = std::max({scale, term, largest_finite(*values[i])});
        require(outputs[i], *values[i], scale, graph_.ops()[node.op].label());
      }
    }
  }

  const Plan& plan_;
  const Graph& graph_;
  const Program& program_;
  const Values& sources_;
  Values given_ = sources_;  // And one node's inputs at a time. A copy for each node would take too long.
  World& world_;
  Devices devices_;
};

}  // namespace

void audit(const Plan& plan, const Values& sources, const RunResult& earlier, World& world) {
  world.follow(true);
  Auditor(plan, sources, world).run(earlier);
}

void serve_audits(const Plan& plan, World& world) {
  const Values none;
  while (world.follow(false)) Auditor(plan, none, world).run({});
}

void dismiss_auditors(World& world) { world.follow(false); }

}  // namespace shardplan
