#include "redistribute/route.h"

#include <algorithm>
#include <limits>
#include <tuple>

namespace shardplan {
namespace {

// Times within this factor are a tie.
constexpr double kAsFast = 1 + 1e-6;

}  // namespace

void Route::restart(const Route* rival) {
  constexpr size_t kUsualHops = 8;
  given_up_ = false;
  most_seconds_ =
      rival != nullptr && for_time_ ? rival->weighted() * kAsFast : std::numeric_limits<double>::max();
  now_ = grid_->state(kSource);
  first_tile_ = rival != nullptr ? rival->first_tile_ : grid_->tile(now_);
  totals_ = {first_tile_, first_tile_};
  hops_.clear();
  hops_.reserve(kUsualHops);
  spare_counts_.clear();
}

Place Route::spare_for(int atom, Side side) {
  const int64_t count = grid_->atoms(side)[atom].count;
  const Place place = grid_->spare(count, static_cast<int>(std::ranges::count(spare_counts_, count)));
  if (place != kIdle) spare_counts_.push_back(count);
  return place;
}

AtomSet Route::changed(const State& next) const {
  AtomSet atoms = 0;
  for (int atom = 0; atom < grid_->atom_count(now_.side); ++atom) {
    atoms |= static_cast<AtomSet>(now_[atom] != next[atom]) << atom;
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
}

void Route::go(StepKind kind, const State& next) {
  const AtomSet atoms = changed(next);
  if (given_up_ || (atoms == 0 && next.side == now_.side)) return;
  if (kind == StepKind::kSlice) return slice(next);
  if (kind == StepKind::kPermute || kind == StepKind::kExchange) {
    point_to_point(kind, next);
  } else if (seconds() + timer_->least_seconds() > most_seconds_) {
    give_up();
  } else if (kind != StepKind::kAllToAll && for_time_ && timer_->is_layered()) {
    level_by_level(kind, next);
  } else {
    collective(kind, next, atoms);
  }
  given_up_ |= seconds() > most_seconds_;
}

void Route::slice(const State& next) {
  if (!hops_.empty() && hops_.back().kind == StepKind::kSlice) hops_.pop_back();
  embed(next);
}

void Route::embed(const State& target) {
  const int64_t tile = grid_->tile(target);
  add(StepKind::kSlice, target, tile, 0, timer_->local_seconds(tile));
}

void Route::collective(StepKind kind, const State& next, AtomSet atoms) {
  const Reach& group = timer_->reach(*grid_, atoms, now_.side);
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
  const AtomSet inner = atoms & timer_->atoms_inside(outermost, now_.side);
  if (inner == 0 || inner == atoms) return collective(kind, next, atoms);
  State between = kind == StepKind::kAllGather ? next : now_;
  for (int atom = grid_->atom_count(now_.side) - 1; atom >= 0; --atom) {
    if (!has(inner, atom)) continue;
    between[atom] = kind == StepKind::kAllGather       ? now_[atom]
                    : kind == StepKind::kReduceScatter ? next[atom]
                                                       : spare_for(atom, now_.side);
  }

  const auto start = std::tuple(now_, totals_, hops_.size());
  const auto undo = [&] {
    std::tie(now_, totals_, std::ignore) = start;
    hops_.resize(std::get<2>(start));
  };
  collective(kind, next, atoms);
  const double flat = seconds();
  undo();
  if (kind == StepKind::kAllReduce) {
    level_by_level(StepKind::kReduceScatter, between);
    for (int atom = 0; atom < kMaxAtoms; ++atom) {
      if (!has(inner, atom)) between[atom] = next[atom];
    }
  }
  level_by_level(kind, between);
  level_by_level(kind == StepKind::kAllReduce ? StepKind::kAllGather : kind, next);
  if (seconds() < flat) return;
  undo();
  collective(kind, next, atoms);
}

void Route::point_to_point(StepKind kind, const State& next) {
  const int64_t tile = grid_->tile(next);
  const Reach& group =
      grid_->common_atoms() ? timer_->reach(*grid_, grid_->crossed(now_, next), kSource) : timer_->everyone();
  // The exact figure can take a search over devices, so first see whether the first device alone rules this
  // out.
  if (for_time_ && !grid_->is_regular() && grid_->common_atoms()) {
    const int64_t least = tile - grid_->largest_part(now_, next);
    if (least > 0 && seconds() + timer_->seconds(kind, group, least) > most_seconds_) return give_up();
  }
  const int64_t missing = grid_->most_missing(now_, next);
  if (missing == 0) return slice(next);
  const int64_t received = kind == StepKind::kPermute ? tile : missing;
  add(kind, next, tile, received, timer_->seconds(kind, group, received, *grid_, now_, next));
}

bool Route::takes(StepKind kind) const { return std::ranges::find(hops_, kind, &Hop::kind) != hops_.end(); }

double Route::seconds() const {
  double sum = 0;
  for (const Hop& hop : hops_) sum += hop.seconds;
  return sum;
}

double Route::growth() const {
  return static_cast<double>(totals_.peak) / std::max(first_tile_, totals_.tile);
}

bool Route::better_than(const Route& other) const {
  const double own = weighted(), others = other.weighted();
  if (for_time_ && (own * kAsFast < others || others * kAsFast < own)) return own < others;
  const auto rank = [](const Route& route, double seconds) {
    const Totals& totals = route.totals_;
    return std::tuple(totals.received, totals.peak, totals.collectives, route.takes(StepKind::kExchange),
                      route.hops_.size(), seconds);
  };
  return rank(*this, own) < rank(other, others);
}

}  // namespace shardplan
