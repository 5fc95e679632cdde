#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace shardplan::solver {

// A cost that marks a choice, or a pair of choices, as not allowed. It is summed like any other.
inline constexpr int64_t kForbidden = 1'000'000'000'000'000'000;

// Pick one choice per node for the least total cost, with live memory within the limit at all times.
struct Problem {
  // Costs tables[table][choice of u * choices of v + choice of v]. Edges may share a table, and may repeat.
  struct Edge {
    int u;
    int v;
    int table;
  };
  // The node holds bytes[its choice] while begin <= time < end. A node may have any number of these.
  struct Hold {
    int node;
    int64_t begin;
    int64_t end;
    std::vector<int64_t> bytes;
  };

  std::vector<std::vector<int64_t>> costs;  // [node][choice]
  std::vector<Edge> edges;
  std::vector<std::vector<int64_t>> tables;
  std::vector<Hold> holds;
  std::optional<int64_t> memory_limit;
};

}  // namespace shardplan::solver
