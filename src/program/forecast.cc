#include "shardplan/program/forecast.h"

#include <algorithm>

#include "program/forecaster.h"
#include "program/ledger.h"
#include "program/timeline.h"

namespace shardplan {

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
template <class Take, class Note, class Free>
void Forecaster::walk(const Schedule& schedule, const Take& take, const Note& note, const Free& free) const {
  // For each position, a list of the buffers that it frees.
  std::vector<BufferId> first(schedule.slots.size(), -1), next(bytes_.size());
  for (BufferId id = 0; id < std::ssize(bytes_); ++id) {
    if (schedule.freed_at[id] != kNever) next[id] = std::exchange(first[schedule.freed_at[id]], id);
  }
  for (const BufferId id : first_held_) take(id);
  note(-1);
  for (int position = 0; position < std::ssize(first); ++position) {
    const Instruction& instruction = program_.instructions[schedule.slots[position].instruction];
    for (const BufferId id : instruction.outputs) {
      if (!is_reserved_[id] && !instruction.is_view()) take(id);
    }
    if (!instruction.in_place()) note(position);
    for (BufferId id = first[position]; id >= 0; id = next[id]) free(id);
  }
}

std::pair<int64_t, int> Forecaster::find_peak(const Schedule& schedule) const {
  int64_t live = 0;
  std::pair<int64_t, int> peak = {-1, -1};
  walk(
      schedule, [&](BufferId id) { live = checked_add(live, bytes_[id]); },
      [&](int position) {
        if (live > peak.first) peak = {live, position};
      },
      [&](BufferId id) { live -= bytes_[id]; });
  return peak;
}

MemoryHistory Forecaster::history(const Schedule& schedule) const {
  Ledger ledger(graph_, program_, bytes_, is_reserved_, families_);
  const int peak = find_peak(schedule).second;
  MemoryHistory history{.uses = {{}}, .peak = static_cast<size_t>(peak + 1)};
  // Work in place changes nothing.
  const auto extend_to = [&](size_t size) { history.uses.resize(size, MemoryUse(history.uses.back())); };
  walk(
      schedule, [&](BufferId id) { ledger.take(id); },
      [&](int position) {
        extend_to(position + 2);
        history.uses.back() = ledger.use();
        if (position == peak) history.live_at_peak = ledger.live();
      },
      [&](BufferId id) { ledger.free(id); });
  extend_to(schedule.slots.size() + 1);
  return history;
}

void Forecaster::describe_peak(const Schedule& schedule, Forecast& forecast) const {
  const MemoryHistory held = history(schedule);
  forecast.at_peak = held.uses[held.peak];
  forecast.live_at_peak.resize(held.live_at_peak.size());
  std::ranges::transform(held.live_at_peak, forecast.live_at_peak.begin(),
                         [](const auto& live) { return live.first; });
}

MemoryHistory memory_history(const Graph& graph, const Program& program, const Cluster& cluster) {
  return Forecaster(graph, program, cluster).history(schedule_of(graph, program));
}

Forecast forecast(const Graph& graph, const Program& program, const Cluster& cluster) {
  const Forecaster forecaster(graph, program, cluster);
  const Schedule schedule = schedule_of(graph, program);
  Forecast result = forecaster.outline(schedule);
  forecaster.describe_peak(schedule, result);
  return result;
}

}  // namespace shardplan
