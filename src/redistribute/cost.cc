#include "redistribute/cost.h"

#include <algorithm>
#include <bit>

#include "common/fail.h"

namespace shardplan {
namespace {

int64_t copies_in(const Grid& grid, const State& state) {
  int64_t copies = 1;
  for (int atom = 0; atom < grid.atom_count(state.side); ++atom) {
    if (state[atom] == kCopy) copies *= grid.atoms(state.side)[atom].count;
  }
  return copies;
}

}  // namespace

Pattern pattern_of(StepKind kind) {
  switch (kind) {
    case StepKind::kAllReduce:
      return Pattern::kAllReduce;
    case StepKind::kReduceScatter:
      return Pattern::kReduceScatter;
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

int64_t collective_received(StepKind kind, int64_t group, int64_t part) {
  if (kind != StepKind::kAllReduce) return checked_multiply(group - 1, part);
  const int64_t twice = checked_multiply(2, part);
  return twice - twice / group;
}

Timer::Timer(const RedistributeOptions& options, const Mesh& from, const Mesh& to)
    : cluster_(options.cluster != nullptr ? *options.cluster : Cluster::presets().front()),
      element_bytes_(options.element_bytes),
      source_(from) {
  if (options.element_bytes < 1) fail("an element cannot have {} bytes", options.element_bytes);
  const DeviceAxis whole = {1, from.size()};
  everyone_ = from.same_devices(to) ? cluster_.reach(from, {&whole, 1}) : cluster_.reach(from, to);
}

void Timer::start_on(const Grid& grid) {
  for (const Side side : {kSource, kTarget}) {
    if (!is_layered() || atoms_[side] == grid.atoms(side)) continue;
    atoms_[side] = grid.atoms(side);
    known_[side].clear();
    inside_[side] = {};
    for (int atom = 0; atom < grid.atom_count(side); ++atom) {
      const int crossed = cluster_.reach(grid.end(side).mesh(), {&atoms_[side][atom], 1}).outermost;
      for (int level = crossed + 1; level < Reach::kMaxLevels; ++level) inside_[side][level] |= 1U << atom;
    }
  }
}

const Reach& Timer::reach(const Grid& grid, AtomSet atoms, Side side) {
  if (!is_layered()) {
    flat_.joined[0] = 1;
    for (; atoms != 0; atoms &= atoms - 1) flat_.joined[0] *= grid.atoms(side)[std::countr_zero(atoms)].count;
    return flat_;
  }
  const auto [entry, is_new] = known_[side].try_emplace(atoms);
  if (is_new) {
    grid.axes_of(atoms, side, axes_);
    entry->second = cluster_.reach(grid.end(side).mesh(), axes_);
  }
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
