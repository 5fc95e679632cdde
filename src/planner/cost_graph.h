#pragma once

#include "planner/flow.h"
#include "shardplan/solver/problem.h"

namespace shardplan {

// A Flow as a problem for the solver, in picoseconds. Its first nodes are the graph's; the rest are copies.
//
// Without memory, a node's choice sets the layouts that it reads, which keeps the problem small. With memory,
// every redistributed copy is a node, and chooses also whether it is just its source under another name.
// Where memory cannot be told exactly it is counted low, so that the solver's bounds hold for real programs.
class CostGraph {
 public:
  CostGraph(Catalog& catalog, const Flow& flow, bool with_memory);

  solver::Problem& problem() { return problem_; }
  // Leaves a node of the graph this candidate alone.
  void restrict(int node, int candidate);
  Decision decode(const std::vector<int>& choice) const;

 private:
  // A node of the problem, and the layout that each of its choices gives a copy.
  struct Station {
    int node;
    const Port* port;
    // Choices come in pairs: a buffer of its own, then its source's.
    bool may_alias = false;
  };

  void add_node_costs(const Event& event);
  Station station_for(const Copy& copy);
  void connect(const Station& from, const Station& to, TensorId tensor);
  void require_equal(const Station& a, const Station& b);
  void hold(const Copy& copy, const Station& station);

  Catalog& catalog_;
  const Flow& flow_;
  bool with_memory_;
  solver::Problem problem_;
  std::vector<Station> stations_;  // By copy.
  std::map<std::tuple<const Port*, const Port*, int64_t, bool>, int> tables_;
};

}  // namespace shardplan
