#include "redistribute/route.h"

#include <algorithm>
#include <tuple>

namespace shardplan {

void Route::restart() {
  now_ = grid_->state(kSource);
  first_tile_ = grid_->tile(now_);
  totals_ = {first_tile_, first_tile_};
  hops_.clear();
  hops_.reserve(8);
  spare_counts_.clear();
}

Place Route::spare_for(int atom, Side side) {
  const int64_t count = grid_->atoms(side)[atom].count;
  const Place place = grid_->spare(count, static_cast<int>(std::ranges::count(spare_counts_, count)));
  if (place != kIdle) spare_counts_.push_back(count);
  return place;
}

Reach Route::reach(AtomSet atoms, Side side) {
  grid_->axes_of(atoms, side, axes_);
  return timer_->reach(side, axes_);
}

AtomSet Route::changed(const State& next) const {
  AtomSet atoms = 0;
  for (int atom = 0; atom < std::ssize(grid_->atoms(now_.side)); ++atom) {
    if (now_[atom] != next[atom]) atoms |= 1U << atom;
  }
  return atoms;
}

void Route::add(StepKind kind, const State& next, int64_t tile, int64_t received, double seconds) {
  hops_.push_back({kind, next, seconds});
  now_ = next;
  totals_.tile = tile;
  totals_.peak = std::max(totals_.peak, tile);
  totals_.received = checked_add(totals_.received, received);
  totals_.collectives += communicates(kind) ? 1 : 0;
  totals_.exchanges += kind == StepKind::kExchange ? 1 : 0;
}

void Route::go(StepKind kind, const State& next) {
  if (next == now_) return;
  if (kind == StepKind::kSlice) return slice(next);
  if (kind == StepKind::kPermute || kind == StepKind::kExchange) return point_to_point(kind, next);
  if (kind == StepKind::kAllToAll || objective_ == Objective::kTraffic || !timer_->is_layered()) {
    return collective(kind, next);
  }
  level_by_level(kind, next);
}

void Route::slice(const State& next) {
  if (!hops_.empty() && hops_.back().kind == StepKind::kSlice) hops_.pop_back();
  embed(next);
}

void Route::embed(const State& target) {
  const int64_t tile = grid_->tile(target);
  add(StepKind::kSlice, target, tile, 0, timer_->local_seconds(tile));
}

void Route::collective(StepKind kind, const State& next) {
  const Reach group = reach(changed(next), now_.side);
  const int64_t tile = grid_->tile(next);
  const int64_t part =
      kind == StepKind::kAllToAll ? grid_->largest_part(now_, next) : std::min(totals_.tile, tile);
  const int64_t received = collective_received(kind, group.size(), part);
  add(kind, next, tile, received, timer_->seconds(kind, group, received));
}

// The slow links then carry only the small tiles: reductions start on the fast links, and gathers end there.
void Route::level_by_level(StepKind kind, const State& next) {
  const AtomSet atoms = changed(next);
  const int outermost = level_of(atoms, now_.side);
  State between = kind == StepKind::kAllGather ? next : now_;
  AtomSet inner = 0;
  for (int atom = 0; atom < kMaxAtoms && outermost > 0; ++atom) {
    if (!has(atoms, atom) || level_of(1U << atom, now_.side) >= outermost) continue;
    inner |= 1U << atom;
    between[atom] = kind == StepKind::kAllGather       ? now_[atom]
                    : kind == StepKind::kReduceScatter ? next[atom]
                                                       : spare_for(atom, now_.side);
  }
  if (inner == 0 || inner == atoms) return collective(kind, next);

  const auto start = std::tuple(now_, totals_, hops_.size());
  const auto undo = [&] {
    std::tie(now_, totals_, std::ignore) = start;
    hops_.resize(std::get<2>(start));
  };
  collective(kind, next);
  const double flat = seconds();
  undo();
  if (kind == StepKind::kAllReduce) {
    go(StepKind::kReduceScatter, between);
    for (int atom = 0; atom < kMaxAtoms; ++atom) {
      if (!has(inner, atom)) between[atom] = next[atom];
    }
  }
  go(kind, between);
  go(kind == StepKind::kAllReduce ? StepKind::kAllGather : kind, next);
  if (seconds() < flat) return;
  undo();
  collective(kind, next);
}

void Route::point_to_point(StepKind kind, const State& next) {
  const int64_t missing = grid_->most_missing(now_, next);
  if (missing == 0) return slice(next);
  const int64_t tile = grid_->tile(next);
  const int64_t received = kind == StepKind::kPermute ? tile : missing;
  const Reach group = grid_->common_atoms() ? reach(grid_->crossed(now_, next), kSource) : timer_->everyone();
  add(kind, next, tile, received, timer_->seconds(kind, group, received, *grid_, now_, next));
}

double Route::seconds() const {
  double sum = 0;
  for (const Hop& hop : hops_) sum += hop.seconds;
  return sum;
}

// A route that outgrows both its ends must be faster by the square of that factor.
double Route::weighted_seconds() const {
  const double growth = static_cast<double>(totals_.peak) / std::max(first_tile_, totals_.tile);
  return seconds() * growth * growth;
}

bool Route::better_than(const Route& other) const {
  const auto rank = [](const Route& route) {
    const Totals& totals = route.totals_;
    return std::tuple(totals.received, totals.peak, totals.collectives, totals.exchanges, route.hops_.size());
  };
  const double own = weighted_seconds(), others = other.weighted_seconds();
  constexpr double kAboutAsFast = 1.02;
  const bool time_decides =
      objective_ == Objective::kTime && (own * kAboutAsFast < others || others * kAboutAsFast < own);
  return time_decides || rank(*this) == rank(other) ? own < others : rank(*this) < rank(other);
}

}  // namespace shardplan
