#include <algorithm>

#include "common/table.h"
#include "common/units.h"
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

// An op's nodes share one line, after the collectives that it needs.
class Listing {
 public:
  Listing(const Plan& plan, const Forecast& forecast, Notation notation)
      : graph_(plan.graph), program_(plan.program), forecast_(forecast), notation_(notation) {}

  std::string stored(const std::vector<BufferId>& buffers) const {
    Table table;
    for (const BufferId id : buffers) {
      const Tensor& tensor = tensor_of(id);
      if (tensor.internal || (tensor.role == Role::kConstant && element_count(tensor.shape) == 1)) continue;
      table.add({tensor.name, type_of(tensor), layout_of(id),
                 format_bytes(bytes_of(graph_, program_.buffers[id]))});
    }
    return table.text();
  }

  std::string instructions() {
    for (size_t index = 0; index < program_.instructions.size(); ++index) {
      const Instruction& instruction = program_.instructions[index];
      const Cost& cost = forecast_.costs[index];
      if (const Move* move = instruction.move()) {
        add_step(move->step.kind, move->step.axes, instruction.inputs[0], layout_of(instruction.outputs[0]),
                 cost, cost.seconds);
      } else {
        add_node(instruction, cost);
      }
    }
    return table_.text();
  }

 private:
  const Tensor& tensor_of(BufferId id) const { return graph_[program_.buffers[id].tensor]; }
  std::string layout_of(BufferId id) const { return to_string(program_.buffers[id].layout, notation_); }

  std::string name_of_buffer(BufferId id) const {
    const Tensor& tensor = tensor_of(id);
    return tensor.internal ? graph_.describe(program_.buffers[id].tensor) : tensor.name;
  }

  void add_step(StepKind kind, std::span<const DeviceAxis> axes, BufferId input, const std::string& after,
                const Cost& cost, std::optional<double> seconds) {
    const std::string group =
        communicates(kind) && !axes.empty() ? " over " + to_string(axes, program_.mesh) : "";
    const std::string bound = cost.expected_bytes < cost.received_bytes ? "up to " : "";
    table_.add({fmt::format("  {} {}{}", name_of(kind), name_of_buffer(input), group),
                layout_of(input) + " -> " + after, seconds ? format_seconds(*seconds) : "",
                communicates(kind) ? bound + format_bytes(cost.received_bytes) : ""});
  }

  void add_node(const Instruction& instruction, const Cost& cost) {
    const Compute& compute = *instruction.compute();
    const int op = graph_.nodes()[compute.node].op;
    if (cost.collective) {
      add_step(*cost.collective, compute.sharding.peers, instruction.inputs[0],
               layout_of(instruction.outputs[0]), cost, std::nullopt);
    }
    const auto note = [&](const std::vector<BufferId>& buffers, Operands& operands, bool made_here) {
      for (const BufferId id : buffers) {
        const Tensor& tensor = tensor_of(id);
        const bool own = tensor.producer >= 0 && graph_.nodes()[tensor.producer].op == op;
        const bool again = &buffers != first_inputs_ && std::ranges::count(operands.names, tensor.name) > 0;
        if (tensor.internal || own != made_here || again) continue;
        operands.names.push_back(tensor.name);
        operands.layouts.push_back(layout_of(id));
      }
    };
    if (first_inputs_ == nullptr) first_inputs_ = &instruction.inputs;
    note(instruction.inputs, inputs_, false);
    note(instruction.outputs, outputs_, true);
    seconds_ += cost.seconds;
    if (compute.node + 1 < std::ssize(graph_.nodes()) && graph_.nodes()[compute.node + 1].op == op) return;

    table_.add({fmt::format("{} = {}({})", fmt::join(outputs_.names, ", "), graph_.ops()[op].type,
                            fmt::join(inputs_.names, ", ")),
                fmt::format("{}{}-> {}", fmt::join(inputs_.layouts, " "), inputs_.layouts.empty() ? "" : " ",
                            fmt::join(outputs_.layouts, " ")),
                format_seconds(std::exchange(seconds_, 0))});
    inputs_ = outputs_ = {};
    first_inputs_ = nullptr;
  }

  struct Operands {
    std::vector<std::string> names;
    std::vector<std::string> layouts;
  };

  const Graph& graph_;
  const Program& program_;
  const Forecast& forecast_;
  Notation notation_;
  Table table_;
  // Of the op so far.
  const std::vector<BufferId>* first_inputs_ = nullptr;
  Operands inputs_;
  Operands outputs_;
  double seconds_ = 0;
};

}  // namespace

std::string run_text(const Plan& plan, const RunRecord& run, Notation notation) {
  const Forecast forecast = plan.forecast();
  Table facts;
  facts.add({"peak memory", format_bytes(run.peak_bytes)});
  facts.add({"received", format_bytes(run.received_bytes)});
  for (const auto& [name, file] : run.files) facts.add({"wrote", file});
  std::string text = fmt::format("{}\nOutputs\n{}\nCounted on {}\n{}", summary(plan, forecast),
                                 Listing(plan, forecast, notation).stored(plan.program.results),
                                 count_of(plan.program.mesh.size(), "simulated device"), facts.text());
  if (!run.verified) return text;
  return text + (run.amplified ? "\nVerified: every op matches its unsharded form. The outputs differ from "
                                 "the unsharded run's\n"
                                 "only by rounding that the graph magnifies, as a near tie does.\n"
                               : "\nVerified: the outputs match the unsharded run.\n");
}

std::string plan_text(const Plan& plan, Notation notation) {
  const Forecast forecast = plan.forecast();
  Listing listing(plan, forecast, notation);
  return fmt::format(
      "{}\nInputs and parameters (bytes per device)\n{}\nProgram (bytes received per "
      "device)\n{}\nOutputs\n{}",
      summary(plan, forecast), listing.stored(plan.program.sources), listing.instructions(),
      listing.stored(plan.program.results));
}

}  // namespace shardplan
