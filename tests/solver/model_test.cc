// The parts of the search, each against brute force.
#include <algorithm>
#include <map>

#include "solver/forest.h"
#include "solver/incumbent.h"
#include "solver/problems.h"
#include "solver/reduce.h"
#include "solver/relaxation.h"
#include "solver/timeline.h"
#include "solver/translate.h"
#include "support.h"

namespace shardplan::solver {
namespace {

Model model_of(const Problem& problem) {
  return translate(problem, CostScale::excluding(problem, kForbidden), problem.memory_limit);
}

Score score_of(const Model& model, const Labels& labels) { return Incumbent(model, labels).score(); }

// Visits the labellings of finite cost.
void for_each_allowed(const Model& model, const std::function<void(const Labels&, const Score&)>& visit) {
  std::vector<int> sizes(model.size());
  std::ranges::transform(model.nodes, sizes.begin(), &Model::Node::size);
  for_each_choice(sizes, [&](const Labels& labels) {
    const Score score = score_of(model, labels);
    if (score.conflicts == 0) visit(labels, score);
  });
}

// By overflow, the least cost, where that is less than with any smaller overflow.
std::map<int64_t, double> frontier(const Model& model) {
  std::vector<Score> scores;
  for_each_allowed(model, [&](const Labels&, const Score& score) { scores.push_back(score); });
  std::ranges::sort(scores);
  std::map<int64_t, double> best;
  for (const Score& score : scores) {
    if (best.empty() || score.cost < best.rbegin()->second) best[score.overflow] = score.cost;
  }
  return best;
}

Labels random_labels(const Model& model, Random& random) {
  Labels labels(model.size());
  std::ranges::transform(model.nodes, labels.begin(), [&](auto& node) { return random.below(node.size()); });
  return labels;
}

Prices random_prices(const Model& model, Random& random) {
  std::vector<double> at(model.points());
  std::ranges::generate(at, [&] { return random.below(4) / 2.0; });
  return Prices(std::move(at));
}

TEST(Model, KeepsTheCostAndOverflowOfEveryChoice) {
  for (uint32_t seed = 0; seed < 2000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Problem problem = small_problem(seed);
    const Model model = model_of(problem);
    Random random(seed);
    for (int trial = 0; trial < 20; ++trial) {
      const Labels labels = random_labels(model, random);
      const Outcome outcome = outcome_of(problem, labels);
      const Score score = score_of(model, labels);
      EXPECT_EQ(score.overflow,
                std::max<int64_t>(outcome.peak - problem.memory_limit.value_or(outcome.peak), 0));
      EXPECT_EQ(score.conflicts > 0, outcome.uses_forbidden);
      if (outcome.uses_forbidden) continue;
      EXPECT_EQ(CostScale::excluding(problem, kForbidden).lower_bound(score.cost), outcome.cost);
    }
  }
}

void expect_keeps_optima(const std::function<Mapping(const Model&)>& reduce) {
  int shrunk = 0;
  for (uint32_t seed = 0; seed < 3000 && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Model model = model_of(small_problem(seed));
    const Mapping mapping = reduce(model);
    const Model reduced = mapping.apply(model);
    EXPECT_EQ(frontier(reduced), frontier(model));
    for_each_allowed(reduced, [&](const Labels& labels, const Score& score) {
      EXPECT_EQ(score_of(model, mapping.lift(labels)), score);
    });
    const int open = std::ranges::count_if(model.nodes, [](auto& node) { return node.size() > 1; });
    shrunk += reduced.size() < open ? 1 : 0;
  }
  EXPECT_GT(shrunk, 300);
}

TEST(Reduction, MergingKeepsTheOptimumUnderEveryLimit) { expect_keeps_optima(merge_forced); }

TEST(Reduction, DominanceKeepsTheOptimumUnderEveryLimit) {
  expect_keeps_optima([](const Model& model) { return drop_dominated(model, [] { return false; }); });
}

TEST(Reduction, MergesAChainOfForcedNodesIntoOne) {
  Problem problem{.tables = {{kForbidden, 0, 0, kForbidden}}};
  problem.costs.assign(1000, {0, 1});
  for (int node = 1; node < 1000; ++node) problem.edges.push_back({node, node - 1, 0});
  Reduction reduction(model_of(problem));
  reduction.merge();
  ASSERT_EQ(reduction.model().size(), 1);
  EXPECT_EQ(outcome_of(problem, reduction.lift({0})).cost, 500);
}

TEST(Reduction, KeepsTheTablesOfEqualLayersShared) {
  const auto tables_left = [](int nodes) {
    Problem problem = layered_problem(3, nodes, 10);
    problem.memory_limit = 0;
    Reduction reduction(model_of(problem));
    reduction.simplify([] { return false; });
    std::map<const Table*, int> uses;
    for (const Model::Node& node : reduction.model().nodes) {
      for (const Model::Arc& arc : node.arcs) ++uses[arc.table.get()];
    }
    return uses.size();
  };
  EXPECT_GT(tables_left(200), 0);
  EXPECT_EQ(tables_left(2000), tables_left(200));
}

TEST(Relaxation, BoundsAllThatFitAndKillsNoneWithinTheCutoff) {
  int killed = 0;
  for (uint32_t seed = 0; seed < 2000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Model model = model_of(seed % 8 == 0 ? tangled_problem(seed, 6, 3) : small_problem(seed));
    const std::map<int64_t, double> best = frontier(model);
    if (best.empty()) continue;
    const auto [allowance, optimum] = *best.begin();
    Random random(seed);
    Relaxation relaxation(model);
    for (int sweep = 0; sweep < 12; ++sweep) {
      EXPECT_LE(relaxation.sweep(random_prices(model, random), allowance, optimum), optimum);
    }
    for_each_allowed(model, [&, limit = *best.begin()](const Labels& labels, const Score& score) {
      if (score.overflow > limit.first) return;
      for (int node = 0; node < model.size(); ++node) {
        if (relaxation.is_alive(node, labels[node])) continue;
        EXPECT_GT(score.cost, limit.second);
        EXPECT_GE(score.cost, relaxation.cheapest_killed());
        ++killed;
      }
    });
  }
  EXPECT_GT(killed, 1000);
}

TEST(Forest, NeverRaisesThePricedCost) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    Problem problem = tangled_problem(seed, 30, 4);
    problem.memory_limit = 0;
    const Model model = model_of(problem);
    Random random(seed);
    const Prices prices = random_prices(model, random);
    const auto priced = [&](const Labels& labels) {
      return finite_costs(model, labels).cost + prices.of(model.excess(labels));
    };
    Labels labels = random_labels(model, random);
    const double start = priced(labels);
    Work work = 0;
    for (int step = 0; step < 5; ++step) {
      const double before = priced(labels);
      labels = improve_forest(model, labels, prices, 0, random, work);
      ASSERT_LE(priced(labels), before) << seed;
    }
    EXPECT_LT(priced(labels), start);
  }
}

TEST(Forest, SolvesATreeAtOnce) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    Problem problem = tangled_problem(seed, 7, 3);
    problem.edges.clear();
    Random random(seed);
    for (int node = 1; node < 7; ++node) problem.edges.push_back({random.below(node), node, node});
    Work work = 0;
    const Labels labels = improve_forest(model_of(problem), Labels(7), Prices(0), 0, random, work);
    EXPECT_EQ(outcome_of(problem, labels).cost, brute_force(problem).least_cost) << seed;
  }
}

TEST(Incumbent, IsNoWorseThanEitherLabellingAfterFusing) {
  int better_than_both = 0;
  for (uint32_t seed = 0; seed < 5000; ++seed) {
    const Model model = model_of(small_problem(seed));
    Random random(seed);
    Incumbent incumbent(model, random_labels(model, random));
    const Labels other = random_labels(model, random);
    const Score parents = std::min(incumbent.score(), score_of(model, other));
    incumbent.fuse(other, random_prices(model, random));
    ASSERT_EQ(incumbent.score(), score_of(model, incumbent.labels())) << seed;
    ASSERT_LE(incumbent.score(), parents) << seed;
    better_than_both += incumbent.score() < parents ? 1 : 0;
  }
  EXPECT_GT(better_than_both, 300);
}

TEST(Incumbent, TradesMemoryBetweenUnconnectedNodes) {
  // Node 0 gives up its memory at a loss of 1, so that node 1 can save 5. Node 2's saving does not fit as
  // well.
  const Model model = model_of({.costs = {{0, 1}, {5, 0}, {2, 0}},
                                .holds = {{0, 0, 1, {10, 0}}, {1, 0, 1, {0, 10}}, {2, 0, 1, {0, 10}}},
                                .memory_limit = 10});
  Incumbent incumbent(model);
  EXPECT_TRUE(incumbent.fuse({1, 1, 1}, Prices(std::vector{0.15})));
  EXPECT_EQ(incumbent.labels(), Labels({1, 1, 0}));
}

TEST(Timeline, AgreesWithAPlainArray) {
  Random random(1);
  for (int points = 1; points < 40; ++points) {
    std::vector<int64_t> excess(points, -20);
    Timeline timeline(excess);
    for (int step = 0; step < 100; ++step) {
      const int begin = random.below(points);
      const int end = begin + 1 + random.below(points - begin);
      const int bytes = random.below(41) - 20;
      timeline.add(begin, end, bytes);
      for (int point = begin; point < end; ++point) excess[point] += bytes;
      ASSERT_EQ(excess.at(timeline.worst_point()), std::ranges::max(excess));
      ASSERT_EQ(timeline.overflow(), std::max<int64_t>(std::ranges::max(excess), 0));
    }
  }
}

}  // namespace
}  // namespace shardplan::solver
