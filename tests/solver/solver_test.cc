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

TEST(Solver, SolvesSmallProblemsExactly) {
  int infeasible = 0;
  int forbidden = 0;
  for (uint32_t seed = 0; seed < 20000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Problem problem = small_problem(seed);
    const Truth truth = brute_force(problem);
    const Solution solution = solve(problem);
    expect_consistent(problem, solution);
    EXPECT_EQ(solution.fits, truth.least_cost.has_value());
    EXPECT_EQ(solution.proven_infeasible, !truth.least_cost.has_value());
    if (truth.least_cost) {
      EXPECT_EQ(solution.cost, *truth.least_cost);
      EXPECT_EQ(solution.lower_bound, *truth.least_cost);
      forbidden += solution.cost > kForbidden / 2 ? 1 : 0;
    } else {
      EXPECT_EQ(solution.peak, truth.least_peak);
      ++infeasible;
    }
  }
  EXPECT_GT(infeasible, 1000);
  EXPECT_GT(forbidden, 1000);
}

}  // namespace
}  // namespace shardplan::solver
