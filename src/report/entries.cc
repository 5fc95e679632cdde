#include "report/entries.h"

#include <algorithm>
#include <numeric>

#include "report/fused_nodes.h"

namespace shardplan {
namespace {

bool ends_op(const Graph& graph, size_t node) {
  return node + 1 == graph.nodes().size() || graph.nodes()[node + 1].op != graph.nodes()[node].op;
}

// Notes the operands that users can name, and that come from outside the op or leave it.
void note(const Graph& graph, const Node& node, const Sharding& sharding, Entry& entry) {
  for (const bool are_outputs : {false, true}) {
    std::vector<ListedTensor>& operands = are_outputs ? entry.results : entry.inputs;
    const std::vector<TensorId>& ids = are_outputs ? node.outputs : node.inputs;
    const size_t earlier = operands.size();
    for (size_t i = 0; i < ids.size(); ++i) {
      const Tensor& tensor = graph[ids[i]];
      const bool own = tensor.producer >= 0 && graph.nodes()[tensor.producer].op == node.op;
      if (tensor.internal || own != are_outputs) continue;
      if (std::ranges::count(std::span(operands).first(earlier), tensor.name, &ListedTensor::name) > 0)
        continue;
      entry.kind += type_of(tensor);
      // The scalars of a fused op would crowd out its tensors.
      if (ids.size() > 3 && element_count(tensor.shape) == 1) continue;
      operands.push_back({&graph, ids[i], (are_outputs ? sharding.outputs : sharding.inputs)[i]});
    }
  }
}

class Entries {
 public:
  explicit Entries(const Plan& plan)
      : graph_(plan.graph), imported_(plan.imported), fused_(fused_nodes(plan)) {
    for (const std::vector<FusedNode>& kernel : fused_) {
      for (const FusedNode& step : kernel) unlisted_[imported_.ops()[step.node->op].name].push_back(&step);
    }
    if (unlisted_.empty()) return;
    for (const Node& node : graph_.nodes()) with_kernels_.insert(graph_.ops()[node.op].name);
  }

  void add(int index, const Instruction& instruction, const Cost& cost) {
    const Compute* compute = instruction.compute();
    if (compute == nullptr || cost.collective) entries_.back().steps.push_back(index);
    if (compute == nullptr) return;
    const Node& node = graph_.nodes()[compute->node];
    add_fused_ops(fused_[compute->node]);
    Entry& entry = entries_.back();
    if (fused_[compute->node].empty()) note(graph_, node, compute->sharding, entry);
    entry.seconds += cost.seconds;
    entry.multiplies |= !work_of({graph_, node}, compute->sharding).products.empty();
    if (!ends_op(graph_, compute->node)) return;
    finish(graph_, node, compute->sharding, entry);
    entries_.emplace_back();
  }

  std::vector<Entry> take() { return std::move(entries_); }

 private:
  // At an op's last node. Adds those of its nodes that run in fused kernels.
  void finish(const Graph& graph, const Node& last, const Sharding& sharding, Entry& entry) {
    entry.op = &graph.ops()[last.op];
    if (const auto steps = unlisted_.extract(entry.op->name)) {
      for (const FusedNode* step : steps.mapped()) note(imported_, *step->node, step->sharding, entry);
    }
    entry.kind += entry.op->type;
    entry.last = {&graph, last.outputs[0], sharding.outputs[0]};
  }

  // An op that runs wholly within a later one's kernel still has an entry.
  void add_fused_ops(const std::vector<FusedNode>& kernel) {
    for (const FusedNode& step : kernel) {
      const Op& op = imported_.ops()[step.node->op];
      if (with_kernels_.contains(op.name) || !unlisted_.contains(op.name)) continue;
      Entry entry{.steps = std::exchange(entries_.back().steps, {}), .is_fused = true};
      finish(imported_, *step.node, step.sharding, entry);
      entries_.insert(entries_.end() - 1, std::move(entry));
    }
  }

  const Graph& graph_;
  const Graph& imported_;
  std::vector<std::vector<FusedNode>> fused_;
  // By the name of their op.
  std::map<std::string, std::vector<const FusedNode*>> unlisted_;
  std::set<std::string> with_kernels_;
  std::vector<Entry> entries_ = {{}};
};

}  // namespace

std::array<std::vector<int>, 3> by_pass(const Graph& graph, const Program& program) {
  std::array<std::vector<int>, 3> passes;
  if (!graph.is_training_step()) {
    passes[0].resize(program.instructions.size());
    std::iota(passes[0].begin(), passes[0].end(), 0);
    return passes;
  }
  std::vector<int> movers(program.buffers.size(), -1), runners(graph.nodes().size(), -1);
  for (int index = 0; index < std::ssize(program.instructions); ++index) {
    const Instruction& instruction = program.instructions[index];
    (instruction.move() != nullptr ? movers[instruction.outputs[0]] : runners[instruction.compute()->node]) =
        index;
  }
  const auto add_steps_to = [&](BufferId id, std::vector<int>& pass) {
    const auto first = std::ssize(pass);
    for (; movers[id] >= 0; id = program.instructions[pass.back()].inputs[0])
      pass.push_back(std::exchange(movers[id], -1));
    std::reverse(pass.begin() + first, pass.end());
  };
  std::vector<TensorId> made;  // By the op so far.
  for (size_t index = 0; index < runners.size(); ++index) {
    if (runners[index] < 0) continue;
    const Node& node = graph.nodes()[index];
    std::vector<int>& pass = passes[static_cast<size_t>(graph.pass_of(node))];
    for (const BufferId id : program.instructions[runners[index]].inputs) add_steps_to(id, pass);
    pass.push_back(runners[index]);
    made.insert(made.end(), node.outputs.begin(), node.outputs.end());
    if (!ends_op(graph, index)) continue;
    for (const TensorId id : std::exchange(made, {})) add_steps_to(program.homes[id], pass);
  }
  for (BufferId id = 0; id < std::ssize(movers); ++id) add_steps_to(id, passes.back());
  return passes;
}

std::vector<Entry> entries_of(const Plan& plan, const Forecast& forecast,
                              const std::vector<int>& instructions) {
  Entries entries(plan);
  for (const int index : instructions)
    entries.add(index, plan.program.instructions[index], forecast.costs[index]);
  return entries.take();
}

}  // namespace shardplan
