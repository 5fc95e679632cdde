#include "planner/search.h"

#include <algorithm>
#include <random>

#include "planner/candidates.h"
#include "planner/propagate.h"
#include "planner/shortlist.h"

namespace shardplan {
namespace {

// How close to their bounds the solver stops, and a plan from a shortlist is accepted.
constexpr double kSolverGap = 1e-3, kShortlistGap = 1e-2;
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

class MeshSearch {
 public:
  MeshSearch(Catalog& catalog, Pins pins, const PlanOptions& options, Deadline deadline,
             std::optional<double> seconds_to_beat)
      : catalog_(catalog),
        pins_(std::move(pins)),
        options_(options),
        limit_(*options.memory_bytes),
        deadline_(deadline),
        random_(options.seed) {
    if (seconds_to_beat) cutoff_ = static_cast<solver::Total>(*seconds_to_beat * 1e12 * (1 - kSolverGap));
  }

  std::optional<Outcome> run() {
    const bool is_dictated =
        options_.search == Search::kPropagate || options_.search == Search::kDataParallel;
    const std::vector<Sharding> dictated = is_dictated ? dictate() : std::vector<Sharding>();
    const Flow flow = trace_flow(catalog_, pins_, choose_candidates(catalog_, pins_, dictated));
    for (const Event& event : flow.events) {
      if (event.node >= 0) bound_ += std::ranges::min(node_costs(catalog_.graph(), flow, event));
    }
    // Most plans fit as they are, and the problem is much smaller without memory.
    std::optional<CostGraph> costs = CostGraph::within(deadline_, catalog_, flow);
    if (!costs) return measured(plan_within(only(dictate(), flow)));
    const solver::Solution unlimited = solve(costs->problem());
    bound_ = std::max(bound_, unlimited.lower_bound);
    if (bound_ >= cutoff_) return std::nullopt;
    if (is_dictated) return measured(plan_within(only(dictated, flow)));
    if (options_.search == Search::kRandom) return measured(draw(flow, *costs));

    Outcome outcome = realize(flow, *costs, unlimited.choice);
    if (outcome.fits) return measured(std::move(outcome));
    if (entries_of(costs->problem()) <= kFewEntries) return measured(fit(flow, true));
    return fit_large(flow, *costs, unlimited);
  }

 private:
  std::vector<Sharding> dictate() const {
    return options_.search == Search::kDataParallel ? data_parallel(catalog_.graph(), catalog_.mesh())
                                                    : propagate(catalog_.graph(), catalog_.mesh(), pins_);
  }

  // Leaves each node the one sharding, unless a strategy or an option says otherwise.
  std::vector<const Candidates*> only(const std::vector<Sharding>& shardings, const Flow& flow) const {
    std::vector<const Candidates*> lists = flow.candidates;
    for (int node = 0; node < std::ssize(lists); ++node) {
      const Candidates* one = catalog_.with(catalog_.graph().nodes()[node], nullptr, {shardings[node]});
      if (!pins_.nodes.contains(node) && !one->shardings.empty()) lists[node] = one;
    }
    return lists;
  }

  solver::Solution solve(const solver::Problem& problem) const {
    solver::Options settings{.gap = kSolverGap, .patience = patience_, .stop = deadline_.stop};
    // Half of what is left, since more solves may follow.
    if (const auto left = deadline_.seconds_left()) settings.time_limit_seconds = *left / 2;
    return solver::solve(problem, settings);
  }

  Outcome realize(const Flow& flow, const CostGraph& costs, const std::vector<int>& choice) const {
    Outcome outcome{lower(catalog_, flow, costs.decode(choice))};
    outcome.forecast = forecast(catalog_.graph(), outcome.program, *options_.cluster);
    outcome.fits = outcome.forecast.peak_bytes <= limit_;
    return outcome;
  }

  Outcome measured(Outcome outcome) const {
    // The solver's costs are rounded to picoseconds.
    constexpr double kRounding = 1e-6;
    const double gap = outcome.forecast.seconds > 0
                           ? 1 - static_cast<double>(bound_) / (outcome.forecast.seconds * 1e12)
                           : 0;
    outcome.gap = gap > kRounding ? gap : 0;
    outcome.proven_not_to_fit = proven_not_to_fit_;
    return outcome;
  }

  // The best plan from just these candidates.
  Outcome plan_within(std::vector<const Candidates*> candidates) {
    const Flow flow = trace_flow(catalog_, pins_, std::move(candidates));
    CostGraph costs(catalog_, flow, false);
    Outcome outcome = realize(flow, costs, solve(costs.problem()).choice);
    return outcome.fits ? outcome : fit(flow, false);
  }

  // If the plan that is drawn is too large, random costs pick among those that fit.
  Outcome draw(const Flow& flow, CostGraph& costs) {
    std::vector<int> choice;
    for (const std::vector<int64_t>& options : costs.problem().costs)
      choice.push_back(static_cast<int>(random_() % options.size()));
    Outcome outcome = realize(flow, costs, choice);
    return outcome.fits ? outcome : fit(flow, false);
  }

  // The solver counts memory a little low, so the limit is tightened until the real program fits.
  std::optional<Outcome> tighten(const Flow& flow, CostGraph& costs, bool has_every_candidate,
                                 int rounds = kMostTightenings) {
    int64_t limit = limit_;
    for (int round = 0; round < rounds; ++round) {
      costs.problem().memory_limit = limit;
      const solver::Solution solution = solve(costs.problem());
      const bool fits = solution.fits && solution.cost < solver::kForbidden;
      if (round == 0 && has_every_candidate) {
        proven_not_to_fit_ = solution.proven_infeasible || solution.lower_bound >= solver::kForbidden;
        if (fits) bound_ = std::max(bound_, solution.lower_bound);
      }
      if (!fits) break;
      Outcome outcome = realize(flow, costs, solution.choice);
      if (outcome.fits) return outcome;
      limit = std::max<int64_t>(0, solution.peak - ((outcome.forecast.peak_bytes - limit_) << round));
    }
    return std::nullopt;
  }

  // Its size does not depend on the limit, so a later call with that much memory finds it again.
  Outcome smallest(const Flow& flow, CostGraph& costs) const {
    costs.problem().memory_limit = 0;
    const solver::Solution least = solve(costs.problem());
    Outcome outcome = realize(flow, costs, least.choice);
    if (!outcome.fits) return outcome;
    // That search paid no heed to time, which matters now that the plan will be used.
    costs.problem().memory_limit = least.peak;
    Outcome faster = realize(flow, costs, solve(costs.problem()).choice);
    return is_better(faster, outcome) ? faster : outcome;
  }

  Outcome fit(const Flow& flow, bool has_every_candidate) {
    CostGraph costs(catalog_, flow, true);
    for (size_t node = 0; options_.search == Search::kRandom && node < flow.candidates.size(); ++node) {
      constexpr uint64_t kMostNoise = 100'000'000;
      for (int64_t& cost : costs.problem().costs[node]) cost += static_cast<int64_t>(random_() % kMostNoise);
    }
    std::optional<Outcome> outcome = tighten(flow, costs, has_every_candidate);
    return outcome ? *std::move(outcome) : smallest(flow, costs);
  }

  std::optional<Outcome> fit_large(const Flow& flow, CostGraph& unlimited_costs,
                                   const solver::Solution& unlimited) {
    patience_ = kPatienceWhenLarge;
    Shortlist shortlist(unlimited_costs, unlimited,
                        [&](const solver::Problem& problem) { return solve(problem); });
    const auto on_shortlist = [&](const auto& search) {
      const Flow few = trace_flow(catalog_, pins_, shortlist.candidates(catalog_, flow));
      CostGraph costs(catalog_, few, true);
      return search(few, costs);
    };
    const auto tightened = [&](const Flow& few, CostGraph& costs) { return tighten(few, costs, false); };
    const auto least = [&](const Flow& few, CostGraph& costs) { return smallest(few, costs); };
    const bool has_rival = cutoff_ != kNoCutoff;
    std::optional<Outcome> best;
    proven_not_to_fit_ = shortlist.least_bytes() > limit_;
    if (!proven_not_to_fit_) {
      bound_ = std::max(bound_, shortlist.search(limit_, cutoff_));
      if (bound_ >= cutoff_) return std::nullopt;
      best = on_shortlist(tightened);
    }
    if (!best && has_rival) return std::nullopt;
    if (!best) {
      shortlist.keep_smallest();
      if (!proven_not_to_fit_) best = on_shortlist(tightened);
      if (!best) best = on_shortlist(least);
    }
    // All the candidates are worth their time only on a graph of modest size, or if nothing else fits.
    const bool is_settled = best->fits && (has_rival || measured(*best).gap <= kShortlistGap ||
                                           entries_of(unlimited_costs.problem()) > kModestEntries);
    if (!is_settled && !proven_not_to_fit_ && !deadline_.has_passed()) {
      CostGraph costs(catalog_, flow, true);
      std::optional<Outcome> thorough = tighten(flow, costs, true, 2);
      if (thorough && is_better(*thorough, *best)) best = std::move(thorough);
    }
    return measured(*std::move(best));
  }

  static constexpr solver::Total kNoCutoff = solver::Total{1} << 100;

  Catalog& catalog_;
  Pins pins_;
  const PlanOptions& options_;
  int64_t limit_;
  Deadline deadline_;
  std::mt19937_64 random_;
  solver::Total cutoff_ = kNoCutoff;
  solver::Total bound_ = 0;  // On every plan that fits, in picoseconds.
  bool proven_not_to_fit_ = false;
  double patience_ = 1;
};

}  // namespace

bool is_better(const Outcome& a, const Outcome& b) {
  // Rounding must not make an equal plan look faster.
  return a.fits && b.fits ? a.forecast.seconds < b.forecast.seconds * (1 - 1e-9)
                          : a.forecast.peak_bytes < b.forecast.peak_bytes;
}

std::optional<Outcome> search_mesh(Catalog& catalog, Pins pins, const PlanOptions& options, Deadline deadline,
                                   std::optional<double> seconds_to_beat) {
  return MeshSearch(catalog, std::move(pins), options, deadline, seconds_to_beat).run();
}

}  // namespace shardplan
