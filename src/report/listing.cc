#include "report/listing.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "common/units.h"
#include "report/entries.h"
#include "report/repeats.h"
#include "report/tally.h"

namespace shardplan {
namespace {

// No more ops than this are shown in full.
constexpr size_t kFewOps = 150, kFewOpsInAPass = 50;

class Listing {
 public:
  Listing(const Plan& plan, const Forecast& forecast, Notation notation, const std::vector<int>& instructions)
      : graph_(plan.graph), program_(plan.program), forecast_(forecast), notation_(notation) {
    for (const Entry& entry : entries_of(plan, forecast, instructions)) lines_.push_back(line_of(entry));
  }

  // The ops of an update are all alike, and are just tallied.
  std::string text(bool unfolded, bool is_update) {
    const bool folds = !unfolded && lines_.size() > (graph_.is_training_step() ? kFewOpsInAPass : kFewOps);
    Table table;
    if (!folds) {
      write({0, lines_.size(), lines_.size()}, table);
    } else if (is_update) {
      tally(table);
    } else {
      join_minor_ops();
      std::vector<size_t> kinds;
      kinds.reserve(lines_.size());
      for (const Line& line : lines_) kinds.push_back(std::hash<std::string>()(line.kind));
      for (const Stretch& stretch : find_repeats(kinds)) write(stretch, table);
    }
    return table.text();
  }

 private:
  struct Operands {
    std::vector<std::string> names;
    std::vector<std::string> layouts;
  };

  // An entry as text.
  struct Line {
    std::string kind;
    double seconds = 0;
    bool multiplies = false;
    bool is_fused = false;
    std::vector<std::pair<std::string, Row>> steps;
    std::string call;
    std::string layouts;
    Operands results;
    std::vector<std::string> types;  // Several for a run of ops that share a line.

    Row row() const {
      return {call, layouts, seconds == 0 && is_fused ? "fused" : format_seconds(seconds), ""};
    }
  };

  const Tensor& tensor_of(BufferId id) const { return graph_[program_.buffers[id].tensor]; }
  std::string layout_of(BufferId id) const { return to_string(program_.buffers[id].layout, notation_); }

  // Each run of ops between two matrix products becomes one line.
  void join_minor_ops() {
    std::vector<Line> joined;
    for (Line& line : lines_) {
      if (joined.empty() || joined.back().multiplies || line.multiplies || line.call.empty()) {
        joined.push_back(std::move(line));
        continue;
      }
      Line& run = joined.back();
      run.kind += line.kind;
      run.seconds += line.seconds;
      run.types.push_back(line.types[0]);
      run.steps.insert(run.steps.end(), line.steps.begin(), line.steps.end());
      constexpr size_t kNamed = 3;
      run.call = fmt::format("{} = {} ops: {}{}", fmt::join(line.results.names, ", "), run.types.size(),
                             fmt::join(std::span(run.types).first(std::min(kNamed, run.types.size())), " "),
                             run.types.size() > kNamed ? " ..." : "");
      run.layouts = fmt::format("-> {}", fmt::join(line.results.layouts, " "));
    }
    lines_ = std::move(joined);
  }

  void write(const Stretch& stretch, Table& table) const {
    const size_t length = stretch.end - stretch.begin;
    if (length > stretch.period) {
      table.add({fmt::format("-- repeated {} times --", ceil_div(length, stretch.period))});
    }
    for (size_t first = stretch.begin; first < stretch.begin + stretch.period; ++first) {
      Tally steps, ops;
      for (size_t at = first; at < stretch.end; at += stretch.period) {
        for (const auto& [kind, row] : lines_[at].steps)
          steps.add(length > stretch.period ? kind : row[0], row);
        const Line& line = lines_[at];
        if (!line.call.empty()) ops.add("", line.row());
      }
      steps.write(table);
      ops.write(table);
    }
    if (length > stretch.period) table.add({"--"});
  }

  void tally(Table& table) const {
    Tally rows;
    for (const Line& line : lines_) {
      for (const auto& [kind, row] : line.steps) rows.add(without_numbers(row[0]), row);
      if (!line.call.empty()) rows.add(without_numbers(line.call), line.row());
    }
    rows.write(table);
  }

  // Its kind, and its row.
  std::pair<std::string, Row> step_of(const Instruction& instruction, const Cost& cost) const {
    const Move* move = instruction.move();
    const StepKind kind = move != nullptr ? move->step.kind : *cost.collective;
    const std::vector<DeviceAxis>& axes =
        move != nullptr ? move->step.axes : instruction.compute()->sharding.peers;
    const std::string time = move == nullptr     ? ""
                             : move->bucket >= 0 ? "bucketed"
                                                 : format_seconds(cost.seconds);
    const BufferId input = instruction.inputs[0];
    const std::string name =
        tensor_of(input).internal ? graph_.describe(program_.buffers[input].tensor) : tensor_of(input).name;
    const std::string group =
        communicates(kind) && !axes.empty() ? " over " + to_string(axes, program_.mesh) : "";
    const std::string bound = cost.expected_bytes < cost.received_bytes ? "up to " : "";
    return {std::string(name_of(kind)),
            {fmt::format("  {} {}{}", name_of(kind), name, group),
             layout_of(input) + " -> " + layout_of(instruction.outputs[0]), time,
             communicates(kind) ? bound + format_bytes(cost.received_bytes) : ""}};
  }

  Operands texts_of(const std::vector<ListedTensor>& operands) const {
    Operands texts;
    for (const ListedTensor& operand : operands) {
      texts.names.push_back(operand.name());
      texts.layouts.push_back(to_string(operand.layout, notation_));
    }
    return texts;
  }

  Line line_of(const Entry& entry) const {
    Line line{entry.kind, entry.seconds, entry.multiplies, entry.is_fused};
    line.steps.reserve(entry.steps.size());
    for (const int index : entry.steps)
      line.steps.push_back(step_of(program_.instructions[index], forecast_.costs[index]));
    if (entry.op == nullptr) return line;
    const Op& op = *entry.op;
    Operands inputs = texts_of(entry.inputs), &outputs = line.results = texts_of(entry.results);
    inputs.layouts.emplace_back("->");
    line.types = {op.type};
    // A rewrite took over the rest of it, or it makes gradients that have no names.
    const char* relation = op.pass == Pass::kBackward ? "for" : "part of";
    if (outputs.names.empty())
      outputs = {{fmt::format("{} '{}'", relation, op.name)}, {to_string(entry.last.layout, notation_)}};
    // Each part of the optimizer's state would repeat its parameter's name.
    if (op.pass == Pass::kUpdate && outputs.names.size() > 1) {
      outputs = {{outputs.names[0]}, {outputs.layouts[0]}};
      inputs = {{"..."}, {"->"}};
    }
    line.call =
        fmt::format("{} = {}({})", fmt::join(outputs.names, ", "), op.type, fmt::join(inputs.names, ", "));
    line.layouts = fmt::format("{} {}", fmt::join(inputs.layouts, " "), fmt::join(outputs.layouts, " "));
    return line;
  }

  const Graph& graph_;
  const Program& program_;
  const Forecast& forecast_;
  Notation notation_;
  std::vector<Line> lines_;
};

}  // namespace

std::string listing(const Plan& plan, const Forecast& forecast, Notation notation, bool unfolded) {
  const auto section = [&](std::string_view title, const std::vector<int>& instructions, bool is_update) {
    return fmt::format("\n{} (bytes received per device)\n{}", title,
                       Listing(plan, forecast, notation, instructions).text(unfolded, is_update));
  };
  const auto [forward, backward, update] = by_pass(plan.graph, plan.program);
  if (!plan.graph.is_training_step()) return section("Program", forward, false);
  return section("Forward pass", forward, false) + section("Backward pass", backward, false) +
         section("Update", update, true);
}

}  // namespace shardplan
