#pragma once

#include "planner/cost_graph.h"
#include "shardplan/planner/planner.h"
#include "shardplan/solver/solver.h"

namespace shardplan {

// How close to their bounds the solver stops.
inline constexpr double kSolverGap = 1e-3;

// The fastest program found that fits, or else the smallest found.
struct Outcome {
  Program program;
  Forecast forecast;
  // The step time as the solver adds it up, which for training is not quite that of the timeline.
  double estimate = 0;
  double unhidden = 0;  // That, without the collectives on weights.

  double gap = 0;
  bool fits = false;
  bool proven_not_to_fit = false;
  // With more memory it would be faster.
  bool is_cramped = false;
};

bool is_better(const Outcome& a, const Outcome& b);

// One graph on one mesh, and how to search it.
struct Task {
  Catalog& catalog;
  Pins pins;
  const PlanOptions& options;
  Deadline deadline;
  double exposure = 1;
  // There is no outcome once it is clear that no plan is much faster than this,
  std::optional<double> seconds_to_beat;
  // nor, if this is set, when none is found to fit.
  bool must_fit = false;
  // Equal layers are split alike.
  bool folds = true;
  // The solver's.
  double patience = 1;

  // A bound that shows that, in picoseconds.
  double cutoff() const { return seconds_to_beat ? *seconds_to_beat * 1e12 * (1 - kSolverGap) : 0x1p100; }
  CostGraph costs(const Flow& flow, bool with_memory) const {
    return {catalog, pins, flow, {with_memory, exposure, folds}};
  }
  solver::Solution solve(const solver::Problem& problem,
                         std::optional<solver::Total> cutoff = std::nullopt) const;
  Outcome realize(const Flow& flow, const CostGraph& costs, const std::vector<int>& choice) const;
};

}  // namespace shardplan
