#include "redistribute/cost.h"

#include <algorithm>

#include "common/fail.h"

namespace shardplan {
namespace {

Pattern pattern_of(StepKind kind) {
  switch (kind) {
    case StepKind::kAllReduce:
      return Pattern::kAllReduce;
    case StepKind::kAllToAll:
      return Pattern::kAllToAll;
    case StepKind::kPermute:
      return Pattern::kPermute;
    case StepKind::kExchange:
      return Pattern::kExchange;
    default:
      return Pattern::kRing;
  }
}

int64_t copies_in(const Grid& grid, const State& state) {
  int64_t copies = 1;
  for (int atom = 0; atom < std::ssize(grid.atoms(state.side)); ++atom) {
    if (state[atom] == kCopy) copies *= grid.atoms(state.side)[atom].count;
  }
  return copies;
}

}  // namespace

int64_t collective_received(StepKind kind, int64_t group, int64_t part) {
  if (kind != StepKind::kAllReduce) return checked_multiply(group - 1, part);
  const int64_t twice = checked_multiply(2, part);
  return twice - twice / group;
}

Timer::Timer(const RedistributeOptions& options, const Mesh& from, const Mesh& to)
    : cluster_(options.cluster != nullptr ? *options.cluster : Cluster::presets().front()),
      element_bytes_(options.element_bytes),
      meshes_{&from, &to} {
  if (options.element_bytes < 1) fail("an element cannot have {} bytes", options.element_bytes);
  const DeviceAxis whole = {1, from.size()};
  everyone_ = from.same_devices(to) ? cluster_.reach(from, {&whole, 1}) : cluster_.reach(from, to);
}

Reach Timer::reach(Side side, const std::vector<DeviceAxis>& axes) {
  if (!is_layered()) return {{group_size(axes)}};
  if (meshes_[side]->rank_list().empty()) return cluster_.reach(*meshes_[side], axes);
  const auto [entry, is_new] = known_.try_emplace({side, axes});
  if (is_new) entry->second = cluster_.reach(*meshes_[side], axes);
  return entry->second;
}

double Timer::local_seconds(int64_t elements) const {
  return cluster_.copy_seconds(elements * element_bytes_);
}

double Timer::seconds(StepKind kind, const Reach& reach, int64_t received) const {
  return cluster_.seconds(pattern_of(kind), reach, received * element_bytes_);
}

double Timer::seconds(StepKind kind, const Reach& reach, int64_t received, const Grid& grid, const State& a,
                      const State& b) const {
  // Even splits of the same devices ask no more of a sender than of a receiver.
  double excess = 0;
  if (!grid.is_regular()) {
    excess = static_cast<double>(grid.tile(a)) * copies_in(grid, b) / copies_in(grid, a) - grid.tile(b);
  }
  return cluster_.seconds(pattern_of(kind), reach, (received + std::max(excess, 0.0)) * element_bytes_);
}

}  // namespace shardplan
