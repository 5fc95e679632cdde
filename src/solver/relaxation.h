#pragma once

#include <span>
#include <vector>

#include "solver/prices.h"

namespace shardplan::solver {

// Bounds a model with priced memory from below, by sequential tree-reweighted message passing (TRW-S), and
// reads a labelling off the messages. Any messages give a valid bound, so they stay warm from one set of
// prices or of live labels to the next.
class Relaxation {
 public:
  explicit Relaxation(const Model& model);

  // One flag per label, node after node. The bound holds for labellings of live labels.
  using Alive = std::vector<bool>;
  const Alive& alive() const { return alive_; }
  void set_alive(const Alive& alive) { alive_ = alive; }
  int index(int node, int label) const { return first_[node] + label; }
  bool is_alive(int node, int label) const { return alive_[index(node, label)]; }
  void kill(int node, int label) { alive_[index(node, label)] = false; }
  std::vector<int> live_labels(int node) const;

  // Passes messages there and back, and returns a bound on the labellings that overflow by at most
  // `allowance`. Kills labels that only labellings dearer than `cutoff` have.
  double sweep(const Prices& prices, int64_t allowance, double cutoff, bool reversed = false);

  // These describe the last sweep.
  const Labels& rounded() const { return rounded_; }
  // By label, how much the bound would rise at least if its node had to take it.
  std::span<const double> regrets(int node) const { return labels_of(regrets_, node); }
  // By node, its share of the priced cost of `rounded` beyond the bound.
  const std::vector<double>& slack() const { return slack_; }

  // No labelling that has a label killed for its cost is cheaper than this.
  double cheapest_killed() const { return cheapest_killed_; }
  Work work() const { return work_; }

 private:
  std::span<const double> labels_of(const std::vector<double>& values, int node) const {
    return {&values[first_[node]], model_.nodes[node].costs.size()};
  }
  double* inbox(int node, int arc) {
    return &messages_[inbox_[node] + arc * model_.nodes[node].costs.size()];
  }
  static bool is_ahead(int node, const Model::Arc& arc, bool forward) { return (arc.to > node) == forward; }

  double pass(bool forward, const double* bound, double cutoff);
  double gather(int node);
  void kill_dearer(int node, double bound, double cutoff);
  void round(int node, bool forward);
  double send(int node, int arc, double share);

  const Model& model_;
  std::vector<int> first_;
  std::vector<size_t> inbox_;
  Alive alive_;
  std::vector<double> priced_;  // Infinite for dead labels.
  std::vector<double> messages_;
  std::vector<double> regrets_;
  Labels rounded_;
  std::vector<double> slack_;
  double cheapest_killed_ = kInfinite;
  Work work_ = 0;

  std::vector<int> live_;  // Of the node being visited.
  std::vector<double> scratch_;
};

}  // namespace shardplan::solver
