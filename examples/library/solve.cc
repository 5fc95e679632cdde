#include <shardplan/solver/solver.h>

#include <iostream>

int main() {
  using namespace shardplan::solver;
  const Problem problem{.costs = {{5, 1}, {4, 1}},
                        .edges = {{.u = 0, .v = 1, .table = 0}},
                        .tables = {{0, 2, 2, 0}},
                        .holds = {{0, 0, 2, {1, 6}}, {1, 1, 3, {1, 6}}},  // node, begin, end, bytes
                        .memory_limit = 7};
  const Solution solution = solve(problem, {.gap = 0.005});
  std::cout << to_string(solution.cost) << " >= " << to_string(solution.lower_bound) << '\n';  // 7 >= 7
}
