#include "planner/search.h"

#include <algorithm>
#include <random>

#include "planner/candidates.h"
#include "planner/cost_graph.h"
#include "planner/propagate.h"
#include "shardplan/solver/solver.h"

namespace shardplan {
namespace {

// The solver stops this close to its bound.
constexpr double kGoodEnough = 1e-3;
constexpr int kMostTightenings = 6;

class MeshSearch {
 public:
  MeshSearch(Catalog& catalog, Pins pins, const PlanOptions& options, Deadline deadline)
      : catalog_(catalog), options_(options), deadline_(deadline) {
    std::vector<Sharding> dictated;
    if (options.search == Search::kPropagate) dictated = propagate(catalog.graph(), catalog.mesh(), pins);
    if (options.search == Search::kDataParallel) dictated = data_parallel(catalog.graph(), catalog.mesh());
    flow_ = trace_flow(catalog, pins, choose_candidates(catalog, pins, dictated));
    for (int node = 0; node < std::ssize(dictated); ++node) {
      const std::vector<Sharding>& all = flow_.candidates[node]->shardings;
      const auto found = std::ranges::find(all, dictated[node]);
      if (found != all.end() && !pins.nodes.contains(node))
        restrictions_[node] = static_cast<int>(found - all.begin());
    }
  }

  Outcome run() {
    // Most plans fit as they are, and the problem is much smaller without memory.
    CostGraph unlimited(catalog_, flow_, false);
    solver::Solution solution = solve(unlimited);
    bound_ = solution.lower_bound;
    if (options_.search == Search::kRandom) solution = draw(unlimited.problem());
    if (restrict(unlimited)) solution = solve(unlimited);
    Outcome outcome = realize(unlimited, solution);
    return outcome.fits || options_.search == Search::kRandom ? outcome : fit(std::move(outcome));
  }

 private:
  solver::Solution solve(CostGraph& costs) const {
    solver::Options settings{.gap = kGoodEnough};
    if (deadline_) {
      // Half of what is left, since more solves may follow.
      const std::chrono::duration<double> left = *deadline_ - std::chrono::steady_clock::now();
      settings.time_limit_seconds = std::max(left.count() / 2, 0.0);
    }
    return solver::solve(costs.problem(), settings);
  }

  solver::Solution draw(const solver::Problem& problem) const {
    std::mt19937_64 random(options_.seed);
    solver::Solution drawn;
    for (const std::vector<int64_t>& costs : problem.costs) {
      drawn.cost += costs[drawn.choice.emplace_back(random() % costs.size())];
    }
    for (const auto& [u, v, table] : problem.edges) {
      drawn.cost += problem.tables[table][drawn.choice[u] * problem.costs[v].size() + drawn.choice[v]];
    }
    return drawn;
  }

  bool restrict(CostGraph& costs) const {
    for (const auto& [node, candidate] : restrictions_) costs.restrict(node, candidate);
    return !restrictions_.empty();
  }

  Outcome realize(const CostGraph& costs, const solver::Solution& solution) const {
    Outcome outcome{lower(catalog_, flow_, costs.decode(solution.choice))};
    outcome.forecast = forecast(catalog_.graph(), outcome.program, *options_.cluster);
    outcome.fits = outcome.forecast.peak_bytes <= *options_.memory_bytes;
    if (solution.cost > bound_)
      outcome.gap = static_cast<double>(solution.cost - bound_) / static_cast<double>(solution.cost);
    return outcome;
  }

  // The solver counts memory a little low, so the limit is tightened until the real program fits.
  Outcome fit(Outcome smallest) {
    CostGraph costs(catalog_, flow_, true);
    const bool restricted = restrict(costs);
    bool proven = false;
    const auto attempt = [&](int64_t limit) {
      costs.problem().memory_limit = limit;
      const solver::Solution solution = solve(costs);
      if (limit == *options_.memory_bytes) {
        proven = solution.proven_infeasible;
        if (solution.fits && !restricted) bound_ = std::max(bound_, solution.lower_bound);
      }
      Outcome outcome = realize(costs, solution);
      const int64_t excess = outcome.forecast.peak_bytes - *options_.memory_bytes;
      if (outcome.forecast.peak_bytes < smallest.forecast.peak_bytes) smallest = std::move(outcome);
      return solution.fits ? std::max<int64_t>(0, solution.peak - excess) : 0;
    };
    int64_t limit = *options_.memory_bytes;
    for (int round = 0; round < kMostTightenings && limit > 0 && !smallest.fits; ++round)
      limit = attempt(limit);
    if (smallest.fits) return smallest;

    // What a limit of 0 finds is found again by a later call with that much memory, so it is safe to suggest.
    smallest.forecast.peak_bytes = INT64_MAX;
    attempt(0);
    smallest.proven_not_to_fit = proven;
    return smallest;
  }

  Catalog& catalog_;
  const PlanOptions& options_;
  Deadline deadline_;
  Flow flow_;
  std::map<int, int> restrictions_;
  solver::Total bound_ = 0;
};

}  // namespace

Outcome search_mesh(Catalog& catalog, Pins pins, const PlanOptions& options, Deadline deadline) {
  return MeshSearch(catalog, std::move(pins), options, deadline).run();
}

}  // namespace shardplan
