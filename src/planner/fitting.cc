#include "planner/fitting.h"

#include <algorithm>

#include "planner/shortlist.h"

namespace shardplan {
namespace {

// How close to its bound a plan from a shortlist is accepted.
constexpr double kShortlistGap = 1e-2;
// A large graph takes many solves, so each gives up sooner than one on its own would.
constexpr double kPatienceWhenLarge = 0.25;
constexpr int kMostTightenings = 3;
// A problem with no more table entries than this, over all its edges, is solved whole under a memory limit.
constexpr int64_t kFewEntries = 400'000;
constexpr int64_t kModestEntries = 1'000'000;

int64_t entries_of(const solver::Problem& problem) {
  int64_t entries = 0;
  for (const auto& edge : problem.edges) entries += std::ssize(problem.tables[edge.table]);
  return entries;
}

}  // namespace

double Proof::gap_of(const Outcome& outcome) const {
  // The solver's costs are rounded to picoseconds.
  constexpr double kRounding = 1e-6;
  const double gap = outcome.estimate > 0 ? 1 - bound / (outcome.estimate * 1e12) : 0;
  return gap > kRounding ? gap : 0;
}

std::optional<Outcome> Fitting::among_all(const Flow& flow, CostGraph& costs,
                                          const solver::Solution& unlimited) {
  if (entries_of(costs.problem()) > kFewEntries || task_.options.training)
    return by_shortlist(flow, costs, unlimited);
  CostGraph with_memory = task_.costs(flow, true);
  return fitting_or_smallest(flow, with_memory, true);
}

std::optional<Outcome> Fitting::among_few(const Flow& flow, CostGraph& costs_with_memory) {
  return fitting_or_smallest(flow, costs_with_memory, false);
}

std::optional<Outcome> Fitting::fitting_or_smallest(const Flow& flow, CostGraph& costs,
                                                    bool has_every_candidate) {
  std::optional<Outcome> outcome = tighten(flow, costs, has_every_candidate, kMostTightenings);
  return outcome || task_.must_fit ? std::move(outcome) : smallest(flow, costs);
}

// The solver counts memory a little low, so the limit is tightened until the real program fits.
std::optional<Outcome> Fitting::tighten(const Flow& flow, CostGraph& costs, bool has_every_candidate,
                                        int rounds) {
  int64_t limit = limit_;
  for (int round = 0; round < rounds; ++round) {
    costs.problem().memory_limit = limit;
    const solver::Solution solution = task_.solve(costs.problem());
    const bool fits = solution.fits && solution.cost < solver::kForbidden;
    if (round == 0 && has_every_candidate) {
      proof_.none_fits = solution.proven_infeasible || solution.lower_bound >= solver::kForbidden;
      if (fits) proof_.bound = std::max(proof_.bound, static_cast<double>(solution.lower_bound));
    }
    if (!fits) break;
    Outcome outcome = task_.realize(flow, costs, solution.choice);
    if (outcome.fits) return outcome;
    limit = std::max<int64_t>(0, solution.peak - ((outcome.forecast.peak_bytes - limit_) << round));
  }
  return std::nullopt;
}

// Its size does not depend on the limit, so a later call with that much memory finds it again.
Outcome Fitting::smallest(const Flow& flow, CostGraph& costs) const {
  costs.problem().memory_limit = 0;
  const solver::Solution least = task_.solve(costs.problem());
  Outcome outcome = task_.realize(flow, costs, least.choice);
  if (!outcome.fits && !task_.pins.recipe) return outcome;
  // That search paid no heed to time, which matters now that the plan will be used, or compared.
  costs.problem().memory_limit = least.peak;
  Outcome faster = task_.realize(flow, costs, task_.solve(costs.problem()).choice);
  return is_better(outcome, faster) ? outcome : faster;
}

std::optional<Outcome> Fitting::by_shortlist(const Flow& flow, CostGraph& costs,
                                             const solver::Solution& unlimited) {
  task_.patience *= kPatienceWhenLarge;
  Shortlist shortlist(costs, unlimited, [&](const solver::Problem& problem) { return task_.solve(problem); });
  const auto on_shortlist = [&](bool for_least) -> std::optional<Outcome> {
    const Flow few = trace_flow(task_.catalog, task_.pins, shortlist.candidates(task_.catalog, flow));
    CostGraph with_memory = task_.costs(few, true);
    return for_least ? smallest(few, with_memory) : tighten(few, with_memory, false, kMostTightenings);
  };
  std::optional<Outcome> best;
  proof_.none_fits = shortlist.least_bytes() > limit_;
  if (!proof_.none_fits) {
    proof_.bound = std::max(proof_.bound, shortlist.search(limit_, task_.cutoff()));
    if (proof_.rules_out(task_)) return std::nullopt;
    best = on_shortlist(false);
  }
  if (!best && task_.must_fit) return std::nullopt;
  if (!best) {
    shortlist.keep_smallest();
    if (!proof_.none_fits) best = on_shortlist(false);
    if (!best) best = on_shortlist(true);
  }
  // All the candidates are worth their time only on a graph of modest size, or if nothing else fits.
  const bool is_settled = best->fits && (task_.seconds_to_beat || proof_.gap_of(*best) <= kShortlistGap ||
                                         entries_of(costs.problem()) > kModestEntries);
  if (!is_settled && !proof_.none_fits && !task_.deadline.has_passed()) {
    CostGraph with_memory = task_.costs(flow, true);
    std::optional<Outcome> thorough = tighten(flow, with_memory, true, 2);
    if (thorough && is_better(*thorough, *best)) best = std::move(thorough);
  }
  return best;
}

}  // namespace shardplan
