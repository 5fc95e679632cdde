#include "solver/exact.h"

#include <algorithm>
#include <tuple>

#include "common/fail.h"

namespace shardplan::solver {
namespace {

// Leaves room to add and subtract whole profiles in 64 bits.
constexpr int64_t kMostBytes = int64_t{1} << 61;

// The most that is live at once and when, if each hold takes `bytes_of` it.
std::pair<int64_t, int64_t> find_peak(const Problem& problem,
                                      const std::function<int64_t(const Problem::Hold&)>& bytes_of) {
  std::vector<std::pair<int64_t, int64_t>> changes;
  for (const Problem::Hold& hold : problem.holds) {
    if (hold.begin >= hold.end) continue;
    const int64_t bytes = bytes_of(hold);
    changes.emplace_back(hold.begin, bytes);
    changes.emplace_back(hold.end, -bytes);
  }
  std::ranges::sort(changes);  // Frees come first at any one time.
  std::pair<int64_t, int64_t> peak;
  int64_t live = 0;
  for (const auto& [time, change] : changes) {
    live += change;
    if (live > peak.first) peak = {live, time};
  }
  return peak;
}

}  // namespace

void validate(const Problem& problem) {
  const auto choices = [&](int node, const char* user, size_t index) {
    if (node < 0 || node >= problem.costs.size()) {
      fail("{} {} names node {}, but there are {} nodes", user, index, node, problem.costs.size());
    }
    return problem.costs[node].size();
  };
  for (size_t node = 0; node < problem.costs.size(); ++node) {
    if (problem.costs[node].empty()) fail("node {} has no choices", node);
  }
  for (size_t index = 0; index < problem.edges.size(); ++index) {
    const auto [u, v, table] = problem.edges[index];
    const size_t rows = choices(u, "edge", index);
    const size_t columns = choices(v, "edge", index);
    if (table < 0 || table >= problem.tables.size()) {
      fail("edge {} names table {}, but there are {} tables", index, table, problem.tables.size());
    }
    if (problem.tables[table].size() != rows * columns) {
      fail("edge {} has {} costs, but nodes {} and {} have {} x {} choices", index,
           problem.tables[table].size(), u, v, rows, columns);
    }
  }
  Total most = 0;
  for (size_t index = 0; index < problem.holds.size(); ++index) {
    const Problem::Hold& hold = problem.holds[index];
    const size_t count = choices(hold.node, "hold", index);
    if (hold.bytes.size() != count) {
      fail("node {} has {} choices but {} memory sizes", hold.node, count, hold.bytes.size());
    }
    const auto [smallest, largest] = std::ranges::minmax(hold.bytes);
    if (smallest < 0) fail("node {} holds a negative amount of memory, {}", hold.node, smallest);
    if (hold.begin < hold.end) most += largest;
  }
  if (most > kMostBytes) fail("the memory sizes add up to {}, which is more than 2^61", most);
  if (problem.memory_limit.value_or(0) < 0) fail("the memory limit is negative");
}

Assessment assess(const Problem& problem, std::vector<int> choice) {
  Assessment result;
  Solution& solution = result.solution;
  const auto pay = [&](int64_t cost) {
    solution.cost += cost;
    result.uses_forbidden |= cost >= kForbidden;
  };
  for (size_t node = 0; node < choice.size(); ++node) pay(problem.costs[node][choice[node]]);
  for (const auto& [u, v, table] : problem.edges) {
    pay(problem.tables[table][choice[u] * problem.costs[v].size() + choice[v]]);
  }
  std::tie(solution.peak, solution.peak_time) =
      find_peak(problem, [&](const Problem::Hold& hold) { return hold.bytes[choice[hold.node]]; });
  solution.fits = solution.peak <= problem.memory_limit.value_or(solution.peak);
  solution.choice = std::move(choice);
  return result;
}

int64_t peak_floor(const Problem& problem) {
  return find_peak(problem, [](const Problem::Hold& hold) { return std::ranges::min(hold.bytes); }).first;
}

std::vector<int> smallest_choices(const Problem& problem) {
  std::vector<std::vector<int64_t>> held;
  held.reserve(problem.costs.size());
  for (const auto& costs : problem.costs) held.emplace_back(costs.size());
  for (const Problem::Hold& hold : problem.holds) {
    if (hold.begin >= hold.end) continue;
    for (size_t i = 0; i < hold.bytes.size(); ++i) held[hold.node][i] += hold.bytes[i];
  }
  std::vector<int> choice;
  choice.reserve(held.size());
  for (const auto& bytes : held) choice.push_back(std::ranges::min_element(bytes) - bytes.begin());
  return choice;
}

}  // namespace shardplan::solver
