#pragma once

#include "planner/deadline.h"
#include "planner/flow.h"
#include "shardplan/solver/problem.h"

namespace shardplan {

// Any one cost is capped at nearly three hours, far below what the solver takes for forbidden.
inline constexpr double kDearest = 1e16;

// Of each candidate of the node that an event runs, in picoseconds.
std::vector<int64_t> node_costs(const Graph& graph, const Flow& flow, const Event& event);

// A Flow as a problem for the solver, in picoseconds. Its first nodes are the graph's; the rest are copies.
//
// Without memory, a node's choice sets the layouts that it reads, which keeps the problem small. With memory,
// every redistributed copy is a node, and chooses also whether it is just its source under another name.
// Where memory cannot be told exactly it is counted low, so that the solver's bounds hold for real programs.
class CostGraph {
 public:
  CostGraph(Catalog& catalog, const Flow& flow, bool with_memory);
  // Without memory. Nothing if pricing its edges runs past the deadline.
  static std::optional<CostGraph> within(Deadline deadline, Catalog& catalog, const Flow& flow);

  solver::Problem& problem() { return problem_; }
  // Without memory, the problem has none of these, and they leave out all that may be an alias.
  std::vector<solver::Problem::Hold> holds() const;
  Decision decode(const std::vector<int>& choice) const;

 private:
  // A node of the problem, and the layout that each of its choices gives a copy.
  struct Station {
    int node;
    const Port* port;
    // Choices come in pairs: a buffer of its own, then its source's.
    bool may_alias = false;
  };

  CostGraph(Catalog& catalog, const Flow& flow, bool with_memory, Deadline deadline);
  Station station_for(const Copy& copy);
  void connect(const Station& from, const Station& to, TensorId tensor);
  void require_equal(const Station& a, const Station& b);

  Catalog& catalog_;
  const Flow& flow_;
  bool with_memory_;
  solver::Problem problem_;
  std::vector<Station> stations_;  // By copy.
  std::map<std::tuple<const Port*, const Port*, int64_t, bool>, int> tables_;
};

}  // namespace shardplan
