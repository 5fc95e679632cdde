#include <algorithm>

#include "common/table.h"
#include "common/units.h"
#include "report/repeats.h"
#include "shardplan/report/report.h"

namespace shardplan {
namespace {

std::string summary(const Plan& plan, const Forecast& forecast) {
  const Mesh& mesh = plan.program.mesh;
  const double gap = plan.findings.gap;
  Table totals;
  totals.add(
      {"step time", format_seconds(forecast.seconds),
       fmt::format("{} search, {}", plan.findings.search,
                   gap == 0 ? "proven best on this mesh"
                            : fmt::format("at most {:.2g}% of it can be saved on this mesh", 100 * gap))});
  totals.add({"peak memory", format_bytes(forecast.peak_bytes),
              fmt::format("of {} per device", format_bytes(plan.memory_limit))});
  std::string traffic = "per device, in " + count_of(forecast.collectives, "collective");
  if (forecast.expected_bytes != forecast.received_bytes) {
    traffic += fmt::format("; about {} on uniform indices", format_bytes(forecast.expected_bytes));
  }
  totals.add({"received", format_bytes(forecast.received_bytes), traffic});
  std::string text = fmt::format(
      "Plan for {} on {} ({}, {})\n{}", printable(plan.graph.origin.empty() ? "a graph" : plan.graph.origin),
      to_string(mesh), count_of(mesh.size(), "device"), printable(plan.cluster.name), totals.text());
  if (!plan.findings.assumptions.empty())
    text += fmt::format("  assumed      {}\n", fmt::join(plan.findings.assumptions, ", "));
  return text;
}

// Plans with no more ops or stored tensors than this are shown in full.
constexpr size_t kFewOps = 150, kFewTensors = 40;

using Row = std::vector<std::string>;

// Rows that differ only in their first cell, which has the names, become one row with a count.
class Tally {
 public:
  void add(const std::string& kind, const Row& row) {
    const auto [entry, is_new] = places_.try_emplace({kind, Row(row.begin() + 1, row.end())}, rows_.size());
    if (is_new) rows_.emplace_back(row, 0);
    ++rows_[entry->second].second;
  }

  void write(Table& table) const {
    for (auto [row, count] : rows_) {
      row.push_back(count > 1 ? fmt::format("x{}", count) : "");
      table.add(std::move(row));
    }
  }

 private:
  std::map<std::pair<std::string, Row>, size_t> places_;
  std::vector<std::pair<Row, int>> rows_;
};

// "layers.12.weight" becomes "layers.*.weight".
std::string without_numbers(const std::string& name) {
  std::string text;
  for (const char c : name) {
    const bool is_digit = c >= '0' && c <= '9';
    if (!is_digit || !text.ends_with('*')) text += is_digit ? '*' : c;
  }
  return text;
}

// An op's nodes share one line, after the collectives that it needs.
class Listing {
 public:
  Listing(const Plan& plan, const Forecast& forecast, Notation notation, bool unfolded)
      : graph_(plan.graph),
        program_(plan.program),
        forecast_(forecast),
        notation_(notation),
        unfolded_(unfolded) {}

  std::string stored(const std::vector<BufferId>& buffers) const {
    const bool folds = !unfolded_ && buffers.size() > kFewTensors;
    Tally tally;
    for (const BufferId id : buffers) {
      const Tensor& tensor = tensor_of(id);
      if (tensor.internal || (&buffers == &program_.sources && tensor.role == Role::kConstant &&
                              element_count(tensor.shape) == 1))
        continue;
      tally.add(folds ? without_numbers(tensor.name) : tensor.name,
                {tensor.name, type_of(tensor), layout_of(id),
                 format_bytes(bytes_of(graph_, program_.buffers[id]))});
    }
    Table table;
    tally.write(table);
    return table.text();
  }

  std::string instructions() {
    for (size_t index = 0; index < program_.instructions.size(); ++index) {
      const Instruction& instruction = program_.instructions[index];
      const Cost& cost = forecast_.costs[index];
      if (const Move* move = instruction.move()) {
        add_step(move->step.kind, move->step.axes, instruction, cost, format_seconds(cost.seconds));
      } else {
        add_node(instruction, cost);
      }
    }
    const bool folds = !unfolded_ && entries_.size() > kFewOps;
    if (folds) join_minor_ops();
    std::vector<size_t> kinds;
    for (const Entry& entry : entries_) kinds.push_back(std::hash<std::string>()(entry.kind));
    const std::vector<Stretch> stretches =
        folds ? find_repeats(kinds) : std::vector{Stretch{0, kinds.size(), kinds.size()}};
    Table table;
    for (const Stretch& stretch : stretches) write(stretch, table);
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
    // For a run of ops that share a line.
    std::vector<std::string> types;
    Operands results;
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
        if (!entry.call.empty()) ops.add("", {entry.call, entry.layouts, format_seconds(entry.seconds), ""});
      }
      steps.write(table);
      ops.write(table);
    }
    if (length > stretch.period) table.add({"--"});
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
  void note(const std::vector<BufferId>& buffers, int op, bool are_outputs, Operands& operands) {
    const std::vector<std::string> earlier = operands.names;
    for (const BufferId id : buffers) {
      const Tensor& tensor = tensor_of(id);
      const bool own = tensor.producer >= 0 && graph_.nodes()[tensor.producer].op == op;
      if (tensor.internal || own != are_outputs || std::ranges::count(earlier, tensor.name) > 0) continue;
      entries_.back().kind += type_of(tensor);
      // The scalars of a fused op would crowd out its tensors.
      if (buffers.size() > 3 && element_count(tensor.shape) == 1) continue;
      operands.names.push_back(tensor.name);
      operands.layouts.push_back(layout_of(id));
    }
  }

  void add_node(const Instruction& instruction, const Cost& cost) {
    const Compute& compute = *instruction.compute();
    const int op = graph_.nodes()[compute.node].op;
    if (cost.collective) add_step(*cost.collective, compute.sharding.peers, instruction, cost, "");
    note(instruction.inputs, op, false, inputs_);
    note(instruction.outputs, op, true, outputs_);
    Entry& entry = entries_.back();
    entry.seconds += cost.seconds;
    entry.multiplies |= !work_of({graph_, graph_.nodes()[compute.node]}, compute.sharding).products.empty();
    if (compute.node + 1 < std::ssize(graph_.nodes()) && graph_.nodes()[compute.node + 1].op == op) return;

    const std::string& type = graph_.ops()[op].type;
    inputs_.layouts.emplace_back("->");
    entry.kind += type;
    entry.types = {type};
    // A rewrite took over the rest of it.
    if (outputs_.names.empty())
      outputs_ = {{fmt::format("part of '{}'", graph_.ops()[op].name)}, {layout_of(instruction.outputs[0])}};
    entry.call =
        fmt::format("{} = {}({})", fmt::join(outputs_.names, ", "), type, fmt::join(inputs_.names, ", "));
    entry.layouts = fmt::format("{} {}", fmt::join(inputs_.layouts, " "), fmt::join(outputs_.layouts, " "));
    entry.results = outputs_;
    entries_.emplace_back();
    inputs_ = outputs_ = {};
  }

  const Graph& graph_;
  const Program& program_;
  const Forecast& forecast_;
  Notation notation_;
  bool unfolded_;
  std::vector<Entry> entries_ = {{}};
  // Of the op so far.
  Operands inputs_;
  Operands outputs_;
};

}  // namespace

std::string run_text(const Plan& plan, const RunRecord& run, Notation notation) {
  const Forecast forecast = plan.forecast();
  Table facts;
  facts.add({"peak memory", format_bytes(run.peak_bytes)});
  facts.add({"received", format_bytes(run.received_bytes)});
  for (const auto& [name, file] : run.files) facts.add({"wrote", file});
  std::string text = fmt::format("{}\nOutputs\n{}\nCounted on {}\n{}", summary(plan, forecast),
                                 Listing(plan, forecast, notation, true).stored(plan.program.results),
                                 count_of(plan.program.mesh.size(), "simulated device"), facts.text());
  if (!run.verified) return text;
  if (run.magnified.empty()) return text + "\nVerified: the outputs match the unsharded run.\n";
  return text + fmt::format(
                    "\nVerified op by op: each matches its unsharded form to within rounding. But the graph "
                    "magnifies\n"
                    "that rounding, as a near tie does, so {}.\n",
                    printable(run.magnified));
}

std::string plan_text(const Plan& plan, Notation notation, bool unfolded) {
  const Forecast forecast = plan.forecast();
  Listing listing(plan, forecast, notation, unfolded);
  return fmt::format(
      "{}\nInputs and parameters (bytes per device)\n{}\nProgram (bytes received per "
      "device)\n{}\nOutputs\n{}",
      summary(plan, forecast), listing.stored(plan.program.sources), listing.instructions(),
      listing.stored(plan.program.results));
}

}  // namespace shardplan
