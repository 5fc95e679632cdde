#include "shardplan/solver/solver.h"

#include "solver/problems.h"
#include "support.h"

namespace shardplan::solver {
namespace {

// What every solution must say truly about its own choice.
void expect_consistent(const Problem& problem, const Solution& solution) {
  const Outcome outcome = outcome_of(problem, solution.choice);
  EXPECT_EQ(solution.cost, outcome.cost);
  EXPECT_EQ(solution.peak, outcome.peak);
  EXPECT_EQ(live_bytes(problem, solution.choice, solution.peak_time), outcome.peak);
  EXPECT_EQ(solution.fits, outcome.peak <= problem.memory_limit.value_or(outcome.peak));
  EXPECT_TRUE(!solution.fits || solution.lower_bound <= solution.cost);
}

Truth expect_exact(const Problem& problem) {
  const Truth truth = brute_force(problem);
  const Solution solution = solve(problem, {.threads = 1});
  expect_consistent(problem, solution);
  EXPECT_EQ(solution.fits, truth.least_cost.has_value());
  EXPECT_EQ(solution.proven_infeasible, !truth.least_cost.has_value());
  if (truth.least_cost) {
    EXPECT_EQ(solution.cost, *truth.least_cost);
    EXPECT_EQ(solution.lower_bound, *truth.least_cost);
  } else {
    EXPECT_EQ(solution.peak, truth.least_peak);
  }
  return truth;
}

int64_t least_peak(Problem problem) {
  problem.memory_limit = 0;
  return solve(problem).peak;
}

Problem with_limit(Problem problem, double times_least_peak) {
  problem.memory_limit = least_peak(problem) * times_least_peak;
  return problem;
}

TEST(Solver, SolvesSmallProblemsExactly) {
  int infeasible = 0;
  int forbidden = 0;
  for (uint32_t seed = 0; seed < 10000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const std::optional<Total> least_cost = expect_exact(small_problem(seed)).least_cost;
    infeasible += least_cost ? 0 : 1;
    forbidden += least_cost > kForbidden / 2 ? 1 : 0;
  }
  EXPECT_GT(infeasible, 1000);
  EXPECT_GT(forbidden, 1000);
}

TEST(Solver, BranchesToTheOptimumOnEitherSideOfTheLeastPeak) {
  for (uint32_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Problem problem = seed % 2 == 0 ? tangled_problem(seed, 12, 2) : tangled_problem(seed, 6, 4);
    const int64_t least = expect_exact(problem).least_peak;
    for (const int64_t limit : {least - 1, least, least + 300, least + 1000}) {
      problem.memory_limit = limit;
      expect_exact(problem);
    }
  }
}

TEST(Solver, KeepsItsBoundValidWhenAGapIsAllowed) {
  int inexact = 0;
  for (uint32_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const Problem problem = with_limit(tangled_problem(seed, 7, 3), 1.2);
    const Solution solution = solve(problem, {.gap = 0.1});
    expect_consistent(problem, solution);
    EXPECT_LE(solution.lower_bound, brute_force(problem).least_cost);
    EXPECT_LE(10 * (solution.cost - solution.lower_bound), solution.cost);
    inexact += solution.lower_bound < solution.cost ? 1 : 0;
  }
  EXPECT_GT(inexact, 20);
}

TEST(Solver, KeepsSmallCostsExactBesideHugeOnes) {
  for (uint32_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Problem problem = tangled_problem(seed, 6, 3);
    for (std::vector<int64_t>& table : problem.tables) table[seed % 8 + 1] = kForbidden / 10;
    expect_exact(problem);
  }
}

TEST(Solver, AddsForbiddenCostsBeyond64Bits) {
  Problem problem;
  problem.costs.assign(20, {kForbidden + 2, kForbidden + 1});
  const Solution solution = solve(problem);
  EXPECT_EQ(to_string(solution.cost), "20000000000000000020");
  EXPECT_EQ(solution.lower_bound, solution.cost);
}

TEST(Solver, AcceptsNoNodes) {
  const Solution solution = solve({.memory_limit = 0});
  EXPECT_TRUE(solution.fits);
  EXPECT_THAT(solution.choice, testing::IsEmpty());
  EXPECT_EQ(solution.cost, 0);
}

TEST(Solver, ClosesTheGapOnLayeredProblems) {
  const Problem problem = layered_problem(1, 1000, 20);
  for (const Problem& variant : {problem, with_limit(problem, 1), with_limit(problem, 1.5)}) {
    const Solution solution = solve(variant, {.gap = 0.01});
    expect_consistent(variant, solution);
    EXPECT_TRUE(solution.fits);
    EXPECT_LE(100 * (solution.cost - solution.lower_bound), solution.cost);
  }
}

// Of any four nodes in a row, only two can take the cheap choice. Taking none costs 9 a node, and the
// best 6.4.
TEST(Solver, CopesWithALimitThatBindsEverywhere) {
  constexpr int kNodes = 1000;
  Problem problem{.tables = {{0, 2, 2, 0}}, .memory_limit = 10};
  for (int node = 0; node < kNodes; ++node) {
    problem.costs.push_back({1 + node % 3, 7 + node % 5});
    problem.holds.push_back({node, node, node + 4, {4, 1}});
    if (node > 0) problem.edges.push_back({node - 1, node, 0});
  }
  const Solution solution = solve(problem, {.gap = 0.25});
  expect_consistent(problem, solution);
  EXPECT_TRUE(solution.fits);
  EXPECT_LE(4 * (solution.cost - solution.lower_bound), solution.cost);
}

TEST(Solver, StallsAtTheSameAnswerOnAnyNumberOfThreads) {
  const Problem problem = with_limit(tangled_problem(1, 200, 10), 1.2);
  const Solution alone = solve(problem, {.threads = 1});
  expect_consistent(problem, alone);
  ASSERT_TRUE(alone.fits);
  EXPECT_LT(alone.lower_bound, alone.cost);
  for (const int threads : {2, 5}) {
    const Solution shared = solve(problem, {.threads = threads});
    EXPECT_EQ(shared.choice, alone.choice);
    EXPECT_EQ(shared.lower_bound, alone.lower_bound);
  }
}

TEST(Solver, ReportsOnlyImprovementsAndStopsWhenAsked) {
  const Problem problem = tangled_problem(2, 300, 6);
  std::atomic<bool> stop = false;
  std::vector<Solution> reports;
  const auto record = [&](const Solution& report) {
    reports.push_back(report);
    stop = reports.size() == 4;
  };
  const Solution solution =
      solve(problem, {.time_limit_seconds = 1e6, .threads = 4, .stop = &stop, .progress = record});
  ASSERT_EQ(reports.size(), 4);
  EXPECT_EQ(solution.choice, reports.back().choice);
  for (size_t i = 1; i < reports.size(); ++i) {
    expect_consistent(problem, reports[i]);
    EXPECT_LE(reports[i].cost, reports[i - 1].cost);
    EXPECT_GE(reports[i].lower_bound, reports[i - 1].lower_bound);
    EXPECT_LT(reports[i].cost - reports[i].lower_bound, reports[i - 1].cost - reports[i - 1].lower_bound);
  }
}

TEST(Solver, GivesAnAllowedAnswerWithNoTimeAtAll) {
  const Problem problem = layered_problem(2, 300, 20);
  const Solution hurried = solve(problem, {.time_limit_seconds = 0});
  expect_consistent(problem, hurried);
  EXPECT_LT(hurried.cost, kForbidden);
  EXPECT_LT(hurried.lower_bound, solve(problem).lower_bound);
}

TEST(Solver, RefusesMalformedProblems) {
  const auto refusal = [](const Problem& problem) { return error_of([&] { solve(problem); }); };
  EXPECT_EQ(refusal({.costs = {{1}, {}}}), "node 1 has no choices");
  EXPECT_EQ(refusal({.costs = {{1}}, .edges = {{0, 1, 0}}}), "edge 0 names node 1, but there are 1 nodes");
  EXPECT_EQ(refusal({.costs = {{1}}, .edges = {{0, 0, 0}}}), "edge 0 names table 0, but there are 0 tables");
  EXPECT_EQ(refusal({.costs = {{1}, {1, 2}}, .edges = {{0, 1, 0}}, .tables = {{1}}}),
            "edge 0 has 1 costs, but nodes 0 and 1 have 1 x 2 choices");
  EXPECT_EQ(refusal({.costs = {{1}}, .holds = {{0, 0, 1, {1, 2}}}}),
            "node 0 has 1 choices but 2 memory sizes");
  EXPECT_EQ(refusal({.costs = {{1}}, .holds = {{0, 0, 1, {-4}}}}),
            "node 0 holds a negative amount of memory, -4");
  EXPECT_THAT(refusal({.costs = {{1}}, .holds = {{0, 0, 1, {3 * kForbidden}}}}), testing::HasSubstr("2^61"));
  EXPECT_EQ(refusal({.memory_limit = -1}), "the memory limit is negative");
  EXPECT_EQ(error_of([] { solve({}, {.gap = -1}); }), "the gap must be 0 or more, not -1");
}

TEST(Solver, StopsAtACutoffWithAValidBound) {
  const Problem problem{.costs = {{5, 1}, {4, 1}},
                        .edges = {{0, 1, 0}},
                        .tables = {{0, 2, 2, 0}},
                        .holds = {{0, 0, 2, {1, 6}}, {1, 1, 3, {1, 6}}},
                        .memory_limit = 7};
  const Solution stopped = solve(problem, {.cutoff = 3});
  EXPECT_TRUE(stopped.lower_bound >= 3 && stopped.lower_bound <= 7);
  EXPECT_TRUE(solve(problem, {.cutoff = 8}).cost == 7);
}

}  // namespace
}  // namespace shardplan::solver
