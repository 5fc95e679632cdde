#pragma once

#include "planner/deadline.h"
#include "planner/folding.h"
#include "planner/lower.h"

#include "shardplan/solver/problem.h"

namespace shardplan {

// Any one cost is capped at nearly three hours, far below what the solver takes for forbidden.
inline constexpr double kDearest = 1e16;

// The least that the kernels can take together, in picoseconds.
double least_compute(const Graph& graph, const Flow& flow);

struct Peak {
  int64_t bytes = 0;
  int64_t time = 0;
};
Peak peak_of(const std::vector<solver::Problem::Hold>& holds, const std::vector<int>& choice);

// A Flow as a problem for the solver, in picoseconds. Its first nodes are the graph's; the rest are copies.
//
// Without memory, a node's choice sets the layouts that it reads, which keeps the problem small. With memory,
// every redistributed copy is a node, and chooses also whether it is just its source under another name.
// Where memory cannot be told exactly it is counted low, so that the solver's bounds hold for real programs.
class CostGraph {
 public:
  struct Settings {
    bool with_memory = false;
    // The share of their time that counts for the collectives on parameters and gradients, which a training
    // step can hide behind compute.
    double exposure = 1;
    bool folds = true;
    Deadline deadline;
  };

  CostGraph(Catalog& catalog, const Pins& pins, const Flow& flow, Settings settings);
  // False if pricing its edges ran past the deadline.
  bool is_complete() const { return is_complete_; }

  solver::Problem& problem() { return problem_; }
  // Without memory, the problem has none of these, and they leave out most of what may be an alias.
  std::vector<solver::Problem::Hold> holds() const;
  // The problem's node for one of the graph's.
  int node_for(int node) const { return folding_.kinds[node]; }
  int graph_nodes() const { return folding_.kinds.empty() ? 0 : std::ranges::max(folding_.kinds) + 1; }
  Decision decode(const std::vector<int>& choice) const;
  double cost_of(const std::vector<int>& choice) const;
  // The whole time of the redistributions that count only by their exposure.
  double hideable_seconds(const Decision& decision) const;

 private:
  // A node of the problem, and the layout that each of its choices gives a copy.
  struct Station {
    int node;
    const Port* port;
    // Choices come in pairs: a buffer of its own, then its source's.
    bool may_alias = false;

    auto operator<=>(const Station&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  // A redistribution of elements of so many bytes, or with 0, a demand that two layouts be equal.
  using Link = std::tuple<Station, Station, int64_t>;

  Station station_for(const TensorCopy& copy);
  std::optional<Station> dictated(const TensorCopy& copy) const;

  double weight_of(const TensorCopy& copy) const;
  int first_computed(const TensorCopy& copy) const;
  std::vector<int64_t> table_for(const Link& link, double weight);
  void connect(const Link& link, double weight);
  void forbid(const Taboo& taboo);

  Catalog& catalog_;
  const Flow& flow_;
  Settings settings_;
  Folding folding_;

  solver::Problem problem_;
  std::vector<Station> stations_;  // By copy.
  std::map<std::tuple<int, int, Stage, const Port*>, Station> by_use_;
  std::map<std::tuple<const Port*, const Port*, int64_t, bool, double>, int> tables_;
  bool is_complete_ = false;
};

}  // namespace shardplan
