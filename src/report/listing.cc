#include "report/listing.h"

#include <algorithm>
#include <numeric>

#include "common/units.h"
#include "report/fused_nodes.h"
#include "report/repeats.h"
#include "report/tally.h"

namespace shardplan {
namespace {

// No more ops than this are shown in full.
constexpr size_t kFewOps = 150, kFewOpsInAPass = 50;

bool ends_op(const Graph& graph, size_t node) {
  return node + 1 == graph.nodes().size() || graph.nodes()[node + 1].op != graph.nodes()[node].op;
}

class Listing {
 public:
  Listing(const Plan& plan, const Forecast& forecast, Notation notation, bool unfolded)
      : graph_(plan.graph),
        imported_(plan.imported),
        program_(plan.program),
        forecast_(forecast),
        notation_(notation),
        unfolded_(unfolded),
        fused_(fused_nodes(plan)) {
    for (const std::vector<FusedNode>& kernel : fused_) {
      for (const FusedNode& step : kernel) unlisted_[imported_.ops()[step.node->op].name].push_back(&step);
    }
    for (const Node& node : graph_.nodes()) with_kernels_.insert(graph_.ops()[node.op].name);
  }

  // Of these instructions. Those of an update are all alike, and are just tallied.
  std::string text(const std::vector<int>& instructions, bool is_update) {
    for (const int index : instructions) {
      const Instruction& instruction = program_.instructions[index];
      const Cost& cost = forecast_.costs[index];
      if (const Move* move = instruction.move()) {
        add_step(move->step.kind, move->step.axes, instruction, cost,
                 move->bucket >= 0 ? "bucketed" : format_seconds(cost.seconds));
      } else {
        add_node(instruction, cost);
      }
    }
    const bool folds = !unfolded_ && entries_.size() > (graph_.is_training_step() ? kFewOpsInAPass : kFewOps);
    Table table;
    if (!folds) {
      write({0, entries_.size(), entries_.size()}, table);
    } else if (is_update) {
      tally(table);
    } else {
      join_minor_ops();
      std::vector<size_t> kinds;
      kinds.reserve(entries_.size());
      for (const Entry& entry : entries_) kinds.push_back(std::hash<std::string>()(entry.kind));
      for (const Stretch& stretch : find_repeats(kinds)) write(stretch, table);
    }
    return table.text();
  }

 private:
  struct Operands {
    std::vector<std::string> names;
    std::vector<std::string> layouts;
  };

  // One op, and the steps before it.
  struct Entry {
    std::string kind;  // What it does to which shapes, whatever their names and layouts.
    std::vector<std::pair<std::string, Row>> steps;
    std::string call;
    std::string layouts;
    double seconds = 0;
    bool multiplies = false;
    bool is_fused = false;  // Its time is in that of a later op.
    Operands inputs;
    Operands results;
    std::vector<std::string> types;  // Several for a run of ops that share a line.

    Row row() const {
      return {call, layouts, seconds == 0 && is_fused ? "fused" : format_seconds(seconds), ""};
    }
  };

  const Tensor& tensor_of(BufferId id) const { return graph_[program_.buffers[id].tensor]; }
  std::string layout_of(BufferId id) const { return to_string(program_.buffers[id].layout, notation_); }

  // Each run of ops between two matrix products becomes one entry.
  void join_minor_ops() {
    std::vector<Entry> joined;
    for (Entry& entry : entries_) {
      if (joined.empty() || joined.back().multiplies || entry.multiplies || entry.call.empty()) {
        joined.push_back(std::move(entry));
        continue;
      }
      Entry& run = joined.back();
      run.kind += entry.kind;
      run.seconds += entry.seconds;
      run.types.push_back(entry.types[0]);
      run.steps.insert(run.steps.end(), entry.steps.begin(), entry.steps.end());
      constexpr size_t kNamed = 3;
      run.call = fmt::format("{} = {} ops: {}{}", fmt::join(entry.results.names, ", "), run.types.size(),
                             fmt::join(std::span(run.types).first(std::min(kNamed, run.types.size())), " "),
                             run.types.size() > kNamed ? " ..." : "");
      run.layouts = fmt::format("-> {}", fmt::join(entry.results.layouts, " "));
    }
    entries_ = std::move(joined);
  }

  void write(const Stretch& stretch, Table& table) const {
    const size_t length = stretch.end - stretch.begin;
    if (length > stretch.period) {
      table.add({fmt::format("-- repeated {} times --", ceil_div(length, stretch.period))});
    }
    for (size_t first = stretch.begin; first < stretch.begin + stretch.period; ++first) {
      Tally steps, ops;
      for (size_t at = first; at < stretch.end; at += stretch.period) {
        for (const auto& [kind, row] : entries_[at].steps)
          steps.add(length > stretch.period ? kind : row[0], row);
        const Entry& entry = entries_[at];
        if (!entry.call.empty()) ops.add("", entry.row());
      }
      steps.write(table);
      ops.write(table);
    }
    if (length > stretch.period) table.add({"--"});
  }

  void tally(Table& table) const {
    Tally rows;
    for (const Entry& entry : entries_) {
      for (const auto& [kind, row] : entry.steps) rows.add(without_numbers(row[0]), row);
      if (!entry.call.empty()) rows.add(without_numbers(entry.call), entry.row());
    }
    rows.write(table);
  }

  void add_step(StepKind kind, std::span<const DeviceAxis> axes, const Instruction& instruction,
                const Cost& cost, const std::string& time) {
    const BufferId input = instruction.inputs[0];
    const std::string name =
        tensor_of(input).internal ? graph_.describe(program_.buffers[input].tensor) : tensor_of(input).name;
    const std::string group =
        communicates(kind) && !axes.empty() ? " over " + to_string(axes, program_.mesh) : "";
    const std::string bound = cost.expected_bytes < cost.received_bytes ? "up to " : "";
    entries_.back().steps.push_back({std::string(name_of(kind)),
                                     {fmt::format("  {} {}{}", name_of(kind), name, group),
                                      layout_of(input) + " -> " + layout_of(instruction.outputs[0]), time,
                                      communicates(kind) ? bound + format_bytes(cost.received_bytes) : ""}});
  }

  // Notes the operands that users can name, and that come from outside the op or leave it.
  void note(const Graph& graph, const Node& node, const Sharding& sharding, Entry& entry) const {
    for (const bool are_outputs : {false, true}) {
      Operands& operands = are_outputs ? entry.results : entry.inputs;
      const std::vector<TensorId>& ids = are_outputs ? node.outputs : node.inputs;
      const std::vector<std::string> earlier = operands.names;
      for (size_t i = 0; i < ids.size(); ++i) {
        const Tensor& tensor = graph[ids[i]];
        const bool own = tensor.producer >= 0 && graph.nodes()[tensor.producer].op == node.op;
        if (tensor.internal || own != are_outputs || std::ranges::count(earlier, tensor.name) > 0) continue;
        entry.kind += type_of(tensor);
        // The scalars of a fused op would crowd out its tensors.
        if (ids.size() > 3 && element_count(tensor.shape) == 1) continue;
        operands.names.push_back(tensor.name);
        operands.layouts.push_back(
            to_string((are_outputs ? sharding.outputs : sharding.inputs)[i], notation_));
      }
    }
  }

  // Writes an op's line, with those of its nodes that run in fused kernels. `last` is what it made last.
  void finish(const Op& op, const TensorLayout& last, Entry& entry) {
    if (const auto steps = unlisted_.extract(op.name)) {
      for (const FusedNode* step : steps.mapped()) note(imported_, *step->node, step->sharding, entry);
    }
    Operands &inputs = entry.inputs, &outputs = entry.results;
    inputs.layouts.emplace_back("->");
    entry.kind += op.type;
    entry.types = {op.type};
    // A rewrite took over the rest of it, or it makes gradients that have no names.
    const char* relation = op.pass == Pass::kBackward ? "for" : "part of";
    if (outputs.names.empty())
      outputs = {{fmt::format("{} '{}'", relation, op.name)}, {to_string(last, notation_)}};
    // Each part of the optimizer's state would repeat its parameter's name.
    if (op.pass == Pass::kUpdate && outputs.names.size() > 1) {
      outputs = {{outputs.names[0]}, {outputs.layouts[0]}};
      inputs = {{"..."}, {"->"}};
    }
    entry.call =
        fmt::format("{} = {}({})", fmt::join(outputs.names, ", "), op.type, fmt::join(inputs.names, ", "));
    entry.layouts = fmt::format("{} {}", fmt::join(inputs.layouts, " "), fmt::join(outputs.layouts, " "));
  }

  // An op that runs wholly within a later one's kernel still has a line.
  void add_fused_ops(const std::vector<FusedNode>& kernel) {
    for (const FusedNode& step : kernel) {
      const Op& op = imported_.ops()[step.node->op];
      if (with_kernels_.contains(op.name) || !unlisted_.contains(op.name)) continue;
      Entry entry{.steps = std::exchange(entries_.back().steps, {}), .is_fused = true};
      finish(op, step.sharding.outputs[0], entry);
      entries_.insert(entries_.end() - 1, std::move(entry));
    }
  }

  void add_node(const Instruction& instruction, const Cost& cost) {
    const Compute& compute = *instruction.compute();
    const Node& node = graph_.nodes()[compute.node];
    if (cost.collective) add_step(*cost.collective, compute.sharding.peers, instruction, cost, "");
    add_fused_ops(fused_[compute.node]);
    Entry& entry = entries_.back();
    if (fused_[compute.node].empty()) note(graph_, node, compute.sharding, entry);
    entry.seconds += cost.seconds;
    entry.multiplies |= !work_of({graph_, node}, compute.sharding).products.empty();
    if (!ends_op(graph_, compute.node)) return;
    finish(graph_.ops()[node.op], compute.sharding.outputs[0], entry);
    entries_.emplace_back();
  }

  const Graph& graph_;
  const Graph& imported_;
  const Program& program_;
  const Forecast& forecast_;
  Notation notation_;
  bool unfolded_;
  std::vector<std::vector<FusedNode>> fused_;
  // By the name of their op.
  std::map<std::string, std::vector<const FusedNode*>> unlisted_;
  std::set<std::string> with_kernels_;
  std::vector<Entry> entries_ = {{}};
};

// The instructions of each pass, in the graph's order, with each step beside the node that it is for.
// Overlapping moves them about, and would make equal layers look different.
std::array<std::vector<int>, 3> by_pass(const Graph& graph, const Program& program) {
  std::vector<int> movers(program.buffers.size(), -1), runners(graph.nodes().size(), -1);
  for (int index = 0; index < std::ssize(program.instructions); ++index) {
    const Instruction& instruction = program.instructions[index];
    (instruction.move() != nullptr ? movers[instruction.outputs[0]] : runners[instruction.compute()->node]) =
        index;
  }
  std::array<std::vector<int>, 3> passes;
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

}  // namespace

std::string listing(const Plan& plan, const Forecast& forecast, Notation notation, bool unfolded) {
  const auto section = [&](std::string_view title, const std::vector<int>& instructions, bool is_update) {
    return fmt::format("\n{} (bytes received per device)\n{}", title,
                       Listing(plan, forecast, notation, unfolded).text(instructions, is_update));
  };
  if (!plan.graph.is_training_step()) {
    std::vector<int> all(plan.program.instructions.size());
    std::iota(all.begin(), all.end(), 0);
    return section("Program", all, false);
  }
  const auto [forward, backward, update] = by_pass(plan.graph, plan.program);
  return section("Forward pass", forward, false) + section("Backward pass", backward, false) +
         section("Update", update, true);
}

}  // namespace shardplan
