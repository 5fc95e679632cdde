#pragma once

#include "redistribute/cost.h"

namespace shardplan {

// A plan in the making: steps between the states of a grid, and what they cost. It builds no layouts.
class Route {
 public:
  struct Hop {
    StepKind kind;
    State after;
    double seconds;
  };

  Route(Grid& grid, Timer& timer, Objective objective)
      : grid_(&grid), timer_(&timer), for_time_(objective == Objective::kTime) {}

  // Goes back to the source. The route gives up, and ignores further steps, once it cannot beat the `rival`.
  void restart(const Route* rival);
  void give_up() { given_up_ = true; }
  // One step to `next`, or none if the route is there already. Where it is faster, a collective that crosses
  // levels of the cluster becomes one for each level.
  void go(StepKind kind, const State& next);
  // The last, local step, in which devices that split the tensor come to hold parts of a pending reduction.
  void embed(const State& target);
  // A piece for this atom that neither end uses, and that the route has not been given before.
  Place spare_for(int atom, Side side);
  // The outermost level of the cluster that the groups along these atoms cross.
  int level_of(AtomSet atoms, Side side) { return timer_->reach(*grid_, atoms, side).outermost; }

  bool has_given_up() const { return given_up_; }
  const State& now() const { return now_; }
  const std::vector<Hop>& hops() const { return hops_; }
  bool takes(StepKind kind) const;
  double seconds() const;
  // The peak over the larger of the first and last tiles.
  double growth() const;
  bool better_than(const Route& other) const;

 private:
  struct Totals {
    int64_t tile = 0;  // Now.
    int64_t peak = 0;
    int64_t received = 0;
    int collectives = 0;
  };

  AtomSet changed(const State& next) const;
  void add(StepKind kind, const State& next, int64_t tile, int64_t received, double seconds);
  void slice(const State& next);
  void collective(StepKind kind, const State& next, AtomSet atoms);
  void level_by_level(StepKind kind, const State& next);
  void point_to_point(StepKind kind, const State& next);
  double weighted() const { return weighted_seconds(seconds(), growth()); }

  Grid* grid_;
  Timer* timer_;
  bool for_time_;
  bool given_up_ = false;
  double most_seconds_ = 0;
  State now_ = {};
  Totals totals_;
  int64_t first_tile_ = 0;
  std::vector<Hop> hops_;
  std::vector<int64_t> spare_counts_;
};

}  // namespace shardplan
