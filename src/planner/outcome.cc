#include "planner/outcome.h"

namespace shardplan {

bool is_better(const Outcome& a, const Outcome& b) {
  // Rounding must not make an equal plan look faster.
  return a.fits && b.fits ? a.forecast.seconds < b.forecast.seconds * (1 - 1e-9)
                          : a.forecast.peak_bytes < b.forecast.peak_bytes;
}

solver::Solution Task::solve(const solver::Problem& problem, std::optional<solver::Total> cutoff) const {
  solver::Options settings{.gap = kSolverGap, .patience = patience, .stop = deadline.stop, .cutoff = cutoff};
  // Half of what is left, since more solves may follow.
  if (const auto left = deadline.seconds_left()) settings.time_limit_seconds = *left / 2;
  return solver::solve(problem, settings);
}

Outcome Task::realize(const Flow& flow, const CostGraph& costs, const std::vector<int>& choice) const {
  const Decision decision = costs.decode(choice);
  Outcome outcome{lower(catalog, flow, decision)};
  if (options.training) {
    outcome.forecast = overlap_communication(catalog.graph(), outcome.program, *options.cluster,
                                             options.training->overlap, *options.memory_bytes);
    outcome.estimate = costs.cost_of(choice) * 1e-12;
    outcome.unhidden = outcome.estimate - exposure * costs.hideable_seconds(decision);
  } else {
    outcome.forecast = forecast(catalog.graph(), outcome.program, *options.cluster);
    outcome.estimate = outcome.forecast.seconds;
  }
  // Overlap takes memory too.
  outcome.is_cramped =
      static_cast<double>(outcome.forecast.peak_bytes) > 0.9 * static_cast<double>(*options.memory_bytes);
  outcome.fits = outcome.forecast.peak_bytes <= *options.memory_bytes;
  return outcome;
}

}  // namespace shardplan
