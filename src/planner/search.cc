#include "planner/search.h"

#include <algorithm>
#include <random>

#include "planner/candidates.h"

#include "planner/propagate.h"

namespace shardplan {
namespace {

class MeshSearch {
 public:
  MeshSearch(Task task, Proof& proof)
      : task_(std::move(task)), catalog_(task_.catalog), search_(task_.options.search), proof_(proof) {}

  std::optional<Outcome> run() {
    std::optional<Outcome> outcome = find();
    if (!outcome || (task_.must_fit && !outcome->fits)) return std::nullopt;

    outcome->gap = proof_.gap_of(*outcome);
    outcome->proven_not_to_fit = proof_.none_fits;
    return outcome;
  }

 private:
  std::optional<Outcome> find() {
    const bool is_dictated = search_ == Search::kPropagate || search_ == Search::kDataParallel;
    const std::vector<Sharding> dictated = is_dictated ? dictate() : std::vector<Sharding>();
    std::vector<const Candidates*> candidates = choose_candidates(catalog_, task_.pins, dictated);
    const Flow flow = trace_flow(catalog_, task_.pins, std::move(candidates));
    proof_.bound = least_compute(catalog_.graph(), flow);
    if (proof_.rules_out(task_)) return std::nullopt;
    // Most plans fit as they are, and the problem is much smaller without memory.
    CostGraph costs(catalog_, task_.pins, flow, {false, task_.exposure, task_.folds, task_.deadline});
    if (!costs.is_complete()) {
      const std::vector<Sharding> quick = dictate();
      return plan_within(only(quick, choose_candidates(catalog_, task_.pins, quick)));
    }
    const solver::Solution unlimited =
        task_.solve(costs.problem(), static_cast<solver::Total>(task_.cutoff()) + 1);
    proof_.bound = std::max(proof_.bound, static_cast<double>(unlimited.lower_bound));
    if (proof_.rules_out(task_)) return std::nullopt;
    if (is_dictated) return plan_within(only(dictated, flow.candidates));
    if (search_ == Search::kRandom) return draw(flow, costs);

    // The solver's count is low, so there is no need to lower a plan that is too large even by that.
    if (peak_of(costs.holds(), unlimited.choice).bytes <= *task_.options.memory_bytes) {
      Outcome outcome = task_.realize(flow, costs, unlimited.choice);
      if (outcome.fits) return outcome;
    }
    std::optional<Outcome> outcome = Fitting(task_, proof_).among_all(flow, costs, unlimited);
    if (outcome) outcome->is_cramped = true;
    return outcome;
  }

  std::vector<Sharding> dictate() const {
    return search_ == Search::kDataParallel ? data_parallel(catalog_.graph(), catalog_.mesh())
                                            : propagate(catalog_.graph(), catalog_.mesh(), task_.pins);
  }

  // Leaves each node the one sharding, unless a pin or an option rules that out.
  std::vector<const Candidates*> only(const std::vector<Sharding>& shardings,
                                      std::vector<const Candidates*> lists) const {
    for (int node = 0; node < std::ssize(lists); ++node) {
      if (!task_.pins.nodes.contains(node) && std::ranges::count(lists[node]->shardings, shardings[node]) > 0)
        lists[node] = catalog_.with(catalog_.graph().nodes()[node], nullptr, {shardings[node]});
    }
    return lists;
  }

  // The best plan from just these candidates.
  std::optional<Outcome> plan_within(std::vector<const Candidates*> candidates) {
    const Flow flow = trace_flow(catalog_, task_.pins, std::move(candidates));
    CostGraph costs = task_.costs(flow, false);
    Outcome outcome = task_.realize(flow, costs, task_.solve(costs.problem()).choice);
    if (outcome.fits) return outcome;
    CostGraph with_memory = task_.costs(flow, true);
    return Fitting(task_, proof_).among_few(flow, with_memory);
  }

  // If the plan that is drawn is too large, random costs pick among those that fit.
  std::optional<Outcome> draw(const Flow& flow, CostGraph& costs) {
    std::mt19937_64 random(task_.options.seed);
    std::vector<int> choice;
    for (const std::vector<int64_t>& options : costs.problem().costs)
      choice.push_back(static_cast<int>(random() % options.size()));
    std::optional<Outcome> outcome = task_.realize(flow, costs, choice);
    if (!outcome->fits) {
      CostGraph noisy = task_.costs(flow, true);
      for (int node = 0, count = noisy.graph_nodes(); node < count; ++node) {
        constexpr uint64_t kMostNoise = 100'000'000;
        for (int64_t& cost : noisy.problem().costs[node]) cost += static_cast<int64_t>(random() % kMostNoise);
      }
      outcome = Fitting(task_, proof_).among_few(flow, noisy);
    }
    // What the solver adds up means nothing for such a choice.
    if (outcome) outcome->estimate = outcome->forecast.seconds;
    return outcome;
  }

  Task task_;
  Catalog& catalog_;
  Search search_;
  Proof& proof_;
};

}  // namespace

std::optional<Outcome> search_mesh(Task task, Proof& proof) {
  return MeshSearch(std::move(task), proof).run();
}

std::optional<Outcome> search_mesh(Task task) {
  Proof proof;
  return search_mesh(std::move(task), proof);
}

}  // namespace shardplan
