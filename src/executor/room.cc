#include "executor/room.h"

#include <algorithm>

#include "common/fail.h"
#include "common/units.h"
#include "executor/machine_memory.h"
#include "redistribute/axes.h"

namespace shardplan {
namespace {

double whole_bytes(const Tensor& tensor) {
  return static_cast<double>(element_count(tensor.shape)) * static_cast<double>(tensor.element.bytes());
}

double whole_bytes(const Supply& supply) {
  return whole_bytes({.element = {supply.dtype}, .shape = supply.shape});
}

// What the devices of this process hold as they go through the program.
class DeviceMemory {
 public:
  DeviceMemory(const Plan& plan, const World& world)
      : plan_(plan),
        graph_(plan.graph),
        program_(plan.program),
        world_(world),
        devices_(world.simulates() ? static_cast<double>(program_.mesh.size()) : 1),
        held_(program_.buffers.size()) {}

  // Returns the most at any time, and what is left at the end.
  std::pair<double, double> run(const Supplies& supplies, const Job& job) {
    for (const BufferId id : program_.sources) {
      const auto& [tensor, layout] = program_.buffers[id];
      const bool is_in_memory = supplies.at(plan_.origins[tensor]).value || (job.verifies && world_.leads());
      // Simulated devices share the parts that they hold alike, until they have updated them.
      const double whole = whole_bytes(graph_[tensor]);
      const double distinct =
          world_.simulates() ? whole * static_cast<double>(group_size(layout.pending())) : bytes_at(id);
      const bool is_borrowed = is_in_memory && layout.pending().empty() && can_borrow(layout, 0);
      const bool is_updated = is_replaced(tensor) && (job.steps > 1 || graph_[tensor].role == Role::kSum);
      hold(id, is_updated ? bytes_at(id) : is_borrowed ? 0 : distinct);
      note(world_.simulates() && !is_in_memory && layout.tile_size() < element_count(layout.shape()) ? whole
                                                                                                     : 0);
    }
    for (const BufferId id : reserved_buffers(graph_, program_)) hold(id, bytes_at(id));
    for (const Instruction& instruction : program_.instructions) {
      if (instruction.in_place()) {
        held_[instruction.outputs[0]] = std::exchange(held_[instruction.inputs[0]], 0);
      } else if (!instruction.is_view()) {
        for (const BufferId id : instruction.outputs) hold(id, bytes_at(id));
        note(messages_of(instruction));
      }
      for (const BufferId id : instruction.frees) hold(id, 0);
    }
    return {peak_ + staging_, live_ + staging_};
  }

 private:
  bool is_replaced(TensorId source) const {
    const Role role = graph_[source].role;
    return graph_.is_training_step() && role != Role::kInput && role != Role::kConstant;
  }

  double bytes_at(BufferId id) const {
    const auto& [tensor, layout] = program_.buffers[id];
    if (!world_.simulates()) return static_cast<double>(bytes_of(graph_, program_.buffers[id]));
    return whole_bytes(graph_[tensor]) * devices_ / static_cast<double>(group_size(split_axes(layout)));
  }

  double messages_of(const Instruction& instruction) {
    if (const Compute* compute = instruction.compute()) {
      const Work work = work_of({graph_, graph_.nodes()[compute->node]}, compute->sharding);
      if (work.received_bytes == 0) return 0;
      const double envelopes = static_cast<double>(group_size(compute->sharding.peers)) * sizeof(Letter);
      return (devices_ + (world_.simulates() ? 0 : 1)) *
             (static_cast<double>(work.received_bytes) + envelopes);
    }
    const Step& step = instruction.move()->step;
    const double input = bytes_at(instruction.inputs[0]), output = bytes_at(instruction.outputs[0]);
    if (world_.simulates()) return step.kind == StepKind::kReduceScatter ? output : 0;
    // Memory for packing is kept, and MPI takes as much again for a reduction.
    const auto limit = static_cast<double>(world_.message_limit);
    if (communicates(step.kind))
      staging_ = std::max(staging_, std::min(input, limit) + std::min(output, limit));
    return step.kind == StepKind::kReduceScatter ? std::min(input, limit) : 0;
  }

  void hold(BufferId id, double bytes) { live_ += bytes - std::exchange(held_[id], bytes); }
  void note(double passing) { peak_ = std::max(peak_, live_ + passing); }

  const Plan& plan_;
  const Graph& graph_;
  const Program& program_;
  const World& world_;
  double devices_;
  std::vector<double> held_;  // By buffer.
  double live_ = 0;
  double peak_ = 0;
  double staging_ = 0;
};

// The most that the unsharded run holds beside its sources.
double unsharded_peak(const Graph& graph) {
  std::vector<int> reads(graph.tensors().size());
  for (const Node& node : graph.nodes()) {
    for (const TensorId id : node.inputs) ++reads[id];
  }
  for (const TensorId id : graph.outputs()) ++reads[id];
  double live = 0, peak = 0;
  for (const Node& node : graph.nodes()) {
    for (const TensorId id : node.outputs) live += whole_bytes(graph[id]);
    peak = std::max(peak, live);
    for (const TensorId id : node.outputs) live -= reads[id] == 0 ? whole_bytes(graph[id]) : 0;
    for (const TensorId id : node.inputs)
      live -= --reads[id] == 0 && graph[id].producer >= 0 ? whole_bytes(graph[id]) : 0;
  }
  return peak;
}

}  // namespace

double bytes_needed(const Plan& plan, const Supplies& supplies, const World& world, const Job& job) {
  const auto [peak, left] = DeviceMemory(plan, world).run(supplies, job);
  if (!world.leads()) return peak;
  const Graph& graph = plan.imported;
  double outputs = 0, arriving = 0, compared = 0;
  for (const BufferId id : plan.program.results) {
    const Tensor& output = plan.graph[plan.program.buffers[id].tensor];
    outputs += whole_bytes(output);
    if (!world.simulates())
      arriving = std::max<double>(arriving, bytes_of(plan.graph, plan.program.buffers[id]));
    // Two values and their sizes, as doubles.
    compared = std::max(compared, 3.0 * sizeof(double) * static_cast<double>(element_count(output.shape)));
  }
  const double running = std::max(peak, left + outputs + arriving);
  if (!job.verifies) return running;

  double sources = 0;
  for (const auto& [id, supply] : supplies) sources += supply.value ? 0 : whole_bytes(supply);
  // A training step's reference is kept while it is run again.
  const double reference =
      std::max(unsharded_peak(graph), outputs + compared) + (graph.is_training_step() ? outputs : 0);
  return sources + std::max(running, outputs + reference) + (job.steps > 1 ? left + outputs : 0);
}

void require_room(const Plan& plan, const Supplies& supplies, World& world, const Job& job) {
  // Before any process of this host has gone on to take its share.
  const int64_t available = available_memory();
  const double needed = world.sum_on_host(bytes_needed(plan, supplies, world, job));
  const auto devices =
      world.simulates() ? plan.program.mesh.size() : static_cast<int64_t>(world.sum_on_host(1));
  if (needed <= static_cast<double>(available)) return;
  throw Failure(fmt::format("{} {}{} takes about {}, and this machine has {} available",
                            world.simulates() ? "simulating" : "running", count_of(devices, "device"),
                            job.verifies ? " and verifying" : "",
                            format_bytes(static_cast<int64_t>(std::min(needed, 0x1p62))),
                            format_bytes(available)));
}

void require_room(const Plan& plan, bool verifies) {
  Supplies supplies;
  for (const TensorId id : plan.imported.sources()) {
    const Tensor& source = plan.imported[id];
    supplies[id] = {source.dtype(), source.shape, source.value};
  }
  require_room(plan, supplies, one_process(), {.verifies = verifies});
}

}  // namespace shardplan
