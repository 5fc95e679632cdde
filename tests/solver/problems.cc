#include "solver/problems.h"

#include <algorithm>
#include <limits>
#include <random>

namespace shardplan::solver {
namespace {

class Dice {
 public:
  explicit Dice(uint32_t seed) : engine_(seed) {}
  int below(int count) { return engine_() % count; }
  bool percent(int chance) { return below(100) < chance; }
  std::vector<int64_t> list(int count, const std::function<int64_t()>& draw) {
    std::vector<int64_t> values(count);
    std::ranges::generate(values, draw);
    return values;
  }

 private:
  std::mt19937 engine_;
};

}  // namespace

Problem small_problem(uint32_t seed) {
  Dice dice(seed);
  const int nodes = 1 + dice.below(7);
  const int spread = std::vector{3, 20, 1'000'000'000}[dice.below(3)];
  const int shift = dice.percent(10) ? spread / 2 : 0;
  const int forbidden = std::vector{0, 5, 25}[dice.below(3)];
  const auto cost = [&] { return dice.percent(forbidden) ? kForbidden : dice.below(spread) - shift; };

  Problem problem;
  for (int node = 0; node < nodes; ++node) problem.costs.push_back(dice.list(1 + dice.below(4), cost));
  for (int count = dice.below(3 * nodes); count > 0; --count) {
    const int u = dice.below(nodes);
    const int v = dice.below(nodes);
    const int columns = problem.costs[v].size();
    std::vector<int64_t> table = dice.list(problem.costs[u].size() * columns, cost);
    if (dice.percent(forbidden)) {
      for (auto row = table.begin(); row != table.end(); row += columns) {
        std::fill_n(row, columns, kForbidden);
        row[dice.below(columns)] = dice.below(spread);
      }
    }
    if (problem.tables.empty() || problem.tables.back().size() != table.size())
      problem.tables.push_back(table);
    problem.edges.push_back({u, v, static_cast<int>(problem.tables.size()) - 1});
  }
  const int most_bytes = dice.percent(50) ? 10 : 1'000'000'000;
  for (int count = dice.below(3 * nodes); count > 0; --count) {
    const int node = dice.below(nodes);
    const int begin = dice.below(6);
    problem.holds.push_back({node, begin, begin - 1 + dice.below(7),
                             dice.list(problem.costs[node].size(), [&] { return dice.below(most_bytes); })});
  }
  if (dice.percent(85)) {
    problem.memory_limit = outcome_of(problem, std::vector<int>(nodes)).peak * (60 + dice.below(50)) / 100;
  }
  return problem;
}

Problem layered_problem(uint32_t seed, int nodes, int choices) {
  constexpr int kLayer = 10;
  Dice dice(seed);
  Problem problem;
  std::vector<std::vector<int64_t>> costs;
  std::vector<std::vector<int64_t>> bytes;
  for (int kind = 0; kind < kLayer; ++kind) {
    const int64_t size = 1 + dice.below(16);
    bytes.push_back(dice.list(choices, [&] { return size << (20 + dice.below(4)); }));
    costs.push_back(dice.list(choices, [&] { return (4 + dice.below(4)) * int64_t{10'000'000}; }));
    for (int choice = 0; choice < choices; ++choice) costs[kind][choice] -= bytes[kind][choice] / size * 4;
    // Changing layout is free between a few pairs, and otherwise has one of a few prices.
    std::vector<int64_t> table = dice.list(choices * choices, [&] {
      return dice.percent(3) ? kForbidden : dice.percent(3) ? 0 : size * (1 + dice.below(4)) * 2'000'000;
    });
    for (int choice = 0; choice < choices; ++choice) table[choice * (choices + 1)] = 0;
    problem.tables.push_back(table);
  }
  for (int node = 0; node < nodes; ++node) {
    const int kind = node % kLayer;
    problem.costs.push_back(costs[kind]);
    if (node > 0) problem.edges.push_back({node - 1, node, kind});
    if (node >= 5 && node % 5 == 0) problem.edges.push_back({node - 5, node, (kind + 1) % kLayer});
    if (node > 0 && kind == 3) problem.edges.push_back({0, node, 0});
    problem.holds.push_back({node, node, node + 3, bytes[kind]});
    if (kind % 3 == 0) problem.holds.push_back({node, node, 2 * nodes - node, bytes[kind]});
  }
  return problem;
}

Problem tangled_problem(uint32_t seed, int nodes, int choices) {
  Dice dice(seed);
  const auto draw = [&] { return dice.below(1000); };
  Problem problem;
  for (int node = 0; node < nodes; ++node) {
    problem.costs.push_back(dice.list(choices, draw));
    for (const int other : {(node + 1) % nodes, dice.below(nodes)}) {
      problem.edges.push_back({node, other, static_cast<int>(problem.tables.size())});
      problem.tables.push_back(dice.list(choices * choices, draw));
      const int begin = dice.below(4);
      problem.holds.push_back({node, begin, begin + 1 + dice.below(4), dice.list(choices, draw)});
    }
  }
  return problem;
}

int64_t live_bytes(const Problem& problem, const std::vector<int>& choice, int64_t time) {
  int64_t bytes = 0;
  for (const Problem::Hold& hold : problem.holds) {
    if (hold.begin <= time && time < hold.end) bytes += hold.bytes[choice[hold.node]];
  }
  return bytes;
}

Outcome outcome_of(const Problem& problem, const std::vector<int>& choice) {
  std::vector<int64_t> paid;
  paid.reserve(problem.costs.size() + problem.edges.size());
  for (size_t node = 0; node < problem.costs.size(); ++node)
    paid.push_back(problem.costs[node].at(choice.at(node)));
  for (const Problem::Edge& edge : problem.edges) {
    paid.push_back(
        problem.tables[edge.table][choice[edge.u] * problem.costs[edge.v].size() + choice[edge.v]]);
  }
  Outcome outcome;
  for (const int64_t cost : paid) {
    outcome.cost += cost;
    if (cost >= kForbidden) outcome.uses_forbidden = true;
  }
  for (const Problem::Hold& hold : problem.holds) {
    outcome.peak = std::max(outcome.peak, live_bytes(problem, choice, hold.begin));
  }
  return outcome;
}

void for_each_choice(const std::vector<int>& sizes,
                     const std::function<void(const std::vector<int>&)>& visit) {
  std::vector<int> choice(sizes.size());
  for (bool more = true; more;) {
    visit(choice);
    size_t node = 0;
    while (node < sizes.size() && ++choice[node] == sizes[node]) choice[node++] = 0;
    more = node < sizes.size();
  }
}

Truth brute_force(const Problem& problem) {
  std::vector<int> sizes(problem.costs.size());
  std::ranges::transform(problem.costs, sizes.begin(), [](const auto& costs) { return costs.size(); });
  Truth truth;
  std::pair least_peak(true, std::numeric_limits<int64_t>::max());
  for_each_choice(sizes, [&](const std::vector<int>& choice) {
    const Outcome outcome = outcome_of(problem, choice);
    least_peak = std::min(least_peak, std::pair(outcome.uses_forbidden, outcome.peak));
    if (outcome.peak > problem.memory_limit.value_or(outcome.peak)) return;
    truth.least_cost = std::min(outcome.cost, truth.least_cost.value_or(outcome.cost));
  });
  truth.least_peak = least_peak.second;
  return truth;
}

}  // namespace shardplan::solver
