#include "shardplan/program/forecast.h"

#include <algorithm>

#include "program/forecaster.h"
#include "program/timeline.h"

namespace shardplan {
namespace {

int64_t& share_of(const Tensor& source, MemoryUse& use) {
  switch (source.role) {
    case Role::kInput:
      return use.activations;
    case Role::kOptimizerState:
    case Role::kMasterWeights:
      return use.optimizer_state;
    case Role::kSum:
      return source.parameter >= 0 ? use.gradients : use.temporaries;
    default:
      return use.parameters;
  }
}

// By tensor: whether the forward pass makes it and the backward pass reads it.
std::vector<bool> find_saved(const Graph& graph) {
  std::vector<bool> saved(graph.tensors().size());
  for (const Node& node : graph.nodes()) {
    if (graph.pass_of(node) != Pass::kBackward) continue;
    for (const TensorId id : node.inputs) {
      const int producer = graph[id].producer;
      saved[id] = producer >= 0 && graph.pass_of(graph.nodes()[producer]) == Pass::kForward;
    }
  }
  // A view is kept in the memory of its input.
  for (size_t index = graph.nodes().size(); index-- > 0;) {
    const Node& node = graph.nodes()[index];
    if (node.primitive->reinterprets && saved[node.outputs[0]]) saved[node.inputs[0]] = true;
  }
  return saved;
}

}  // namespace

int64_t bytes_of(const Graph& graph, const Buffer& buffer) {
  return buffer.layout.tile_size() * graph[buffer.tensor].element.bytes();
}

Cost cost_of(const NodeView& view, const Sharding& sharding, const Cluster& cluster) {
  return price_of(view, sharding, cluster).cost;
}

Forecaster::Forecaster(const Graph& graph, const Program& program, const Cluster& cluster)
    : graph_(graph),
      program_(program),
      cluster_(cluster),
      prices_(prices_of(graph, program, cluster)),
      is_reserved_(program.buffers.size()),
      first_held_(reserved_buffers(graph, program)),
      families_(families_of(graph)) {
  for (const BufferId id : first_held_) is_reserved_[id] = true;
  first_held_.insert(first_held_.end(), program.sources.begin(), program.sources.end());
  bytes_.reserve(program.buffers.size());
  for (const Buffer& buffer : program.buffers) bytes_.push_back(bytes_of(graph, buffer));
  for (const Instruction& instruction : program.instructions) {
    if (instruction.is_view()) bytes_[instruction.outputs[0]] = 0;
  }
}

Forecast Forecaster::outline(const Schedule& schedule) const {
  std::vector<Price> prices;
  prices.reserve(prices_.size());
  for (const Slot& slot : schedule.slots) prices.push_back(prices_[slot.instruction]);
  share_buckets(program_, schedule.slots, cluster_, prices);

  Forecast result;
  result.costs.reserve(prices.size());
  for (const Price& price : prices) {
    const int64_t times = std::ssize(result.costs) < schedule.repeated ? graph_.microbatches : 1;
    const Cost& cost = result.costs.emplace_back(price.cost);
    if (cost.collective) result.collectives = checked_add(result.collectives, times);
    if (cost.received_bytes == 0) continue;
    result.received_bytes = checked_add(result.received_bytes, checked_multiply(times, cost.received_bytes));
    result.expected_bytes += times * cost.expected_bytes;
  }
  run_timeline(program_, schedule, prices, graph_.microbatches, result);
  result.peak_bytes = find_peak(schedule).first;
  return result;
}

// The mesh's first device has the largest part of every buffer, so it is the fullest at all times.
std::pair<int64_t, int> Forecaster::find_peak(const Schedule& schedule) const {
  std::vector<int64_t> freed(schedule.slots.size());
  for (size_t id = 0; id < bytes_.size(); ++id) {
    if (schedule.freed_at[id] != kNever) freed[schedule.freed_at[id]] += bytes_[id];
  }
  int64_t live = 0;
  for (const BufferId id : first_held_) live = checked_add(live, bytes_[id]);
  std::pair<int64_t, int> peak = {live, -1};
  for (int position = 0; position < std::ssize(freed); ++position) {
    const Instruction& instruction = program_.instructions[schedule.slots[position].instruction];
    for (const BufferId id : instruction.outputs) live = checked_add(live, is_reserved_[id] ? 0 : bytes_[id]);
    if (live > peak.first && !instruction.in_place()) peak = {live, position};
    live -= freed[position];
  }
  return peak;
}

void Forecaster::describe_peak(const Schedule& schedule, Forecast& forecast) const {
  const int peak = find_peak(schedule).second;
  std::vector<BufferId> live = first_held_;
  for (int position = 0; position <= peak; ++position) {
    const Instruction& instruction = program_.instructions[schedule.slots[position].instruction];
    if (instruction.is_view()) continue;
    std::ranges::copy_if(instruction.outputs, std::back_inserter(live),
                         [&](BufferId id) { return !is_reserved_[id]; });
  }
  std::erase_if(live, [&](BufferId id) { return schedule.freed_at[id] < peak; });
  std::ranges::sort(live, {}, [&](BufferId id) { return std::pair(-bytes_[id], id); });
  forecast.at_peak = break_down(live);
  forecast.live_at_peak = std::move(live);
}

MemoryUse Forecaster::break_down(const std::vector<BufferId>& live) const {
  const std::vector<bool> saved = find_saved(graph_);
  std::vector<bool> is_live(bytes_.size()), is_stored(bytes_.size()), is_held(saved.size());
  for (const BufferId id : live) is_live[id] = true;
  for (const BufferId id : program_.sources) {
    is_stored[id] = true;
    is_held[program_.buffers[id].tensor] = is_live[id];
  }
  MemoryUse use;
  const auto share = [&](BufferId id) -> int64_t& {
    const TensorId tensor_id = program_.buffers[id].tensor;
    const Tensor& tensor = graph_[tensor_id];
    if (is_stored[id] || tensor.role == Role::kInput) return share_of(tensor, use);
    if (is_reserved_[id]) return use.gradients;
    if (saved[tensor_id] && families_[tensor_id] == Family::kData) return use.activations;
    if (program_.homes[tensor_id] != id) return use.temporaries;
    // A new value counts as the stored one once that is gone.
    if (tensor.replaces >= 0)
      return is_held[tensor.replaces] ? use.temporaries : share_of(graph_[tensor.replaces], use);
    const bool is_gradient = tensor.parameter >= 0 && program_.buffers[id].layout.pending().empty();
    return is_gradient ? use.gradients : use.temporaries;
  };
  for (const BufferId id : live) share(id) += bytes_[id];
  return use;
}

Forecast forecast(const Graph& graph, const Program& program, const Cluster& cluster) {
  const Forecaster forecaster(graph, program, cluster);
  const Schedule schedule = schedule_of(graph, program);
  Forecast result = forecaster.outline(schedule);
  forecaster.describe_peak(schedule, result);
  return result;
}

}  // namespace shardplan
