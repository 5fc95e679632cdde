#pragma once

#include <vector>

#include "solver/prices.h"

namespace shardplan::solver {

// Bounds a model with priced memory from below, by sequential tree-reweighted message passing (TRW-S), and
// reads a labelling off the messages. Any messages give a valid bound, so they stay warm from one set of
// prices or of live labels to the next.
class Relaxation {
 public:
  // One flag per label, node after node. The bound holds for labellings of live labels.
  using Alive = std::vector<bool>;
  using Messages = std::vector<double>;

  explicit Relaxation(const Model& model);

  // Goes on from another state. Without `messages` it keeps its own.
  void restart(const Alive& alive, const Messages* messages);
  Alive alive() const { return {alive_.begin(), alive_.end()}; }
  const Messages& messages() const { return messages_; }

  int index(int node, int label) const { return first_[node] + label; }
  bool is_alive(int node, int label) const { return alive_[index(node, label)] != 0; }
  void kill(int node, int label) { alive_[index(node, label)] = 0; }
  std::vector<int> live_labels(int node) const;

  // Passes messages there and back, and returns a bound on the labellings that overflow by at most
  // `allowance`. Kills labels that only labellings dearer than `cutoff` have.
  double sweep(const Prices& prices, int64_t allowance, double cutoff);

  // These two describe the last sweep, if its bound was within the cutoff.
  const Labels& rounded() const { return rounded_; }
  // How much the bound would rise at least, if the node had to take this label.
  double regret(int node, int label) const { return regrets_[index(node, label)]; }

  // No labelling that has a label killed for its cost is cheaper than this.
  double cheapest_killed() const { return cheapest_killed_; }
  Work work() const { return work_; }

 private:
  double* inbox(int node, int arc) {
    return &messages_[inbox_[node] + arc * model_.nodes[node].costs.size()];
  }

  void charge(const Prices& prices);
  void extrapolate();
  double pass_backward();
  double pass_forward(double bound, double cutoff);
  double gather(int node);
  void kill_dearer(int node, double bound, double cutoff);
  void round(int node);
  double scatter(int node, bool forward);
  double send(int node, int arc, double share);

  const Model& model_;
  std::vector<int> first_;
  std::vector<size_t> inbox_;
  std::vector<uint8_t> alive_;
  std::vector<double> priced_;  // Infinite for dead labels.
  std::vector<double> regrets_;
  Messages messages_;
  Messages earlier_messages_;
  double momentum_ = 0;
  double last_bound_ = kInfinite;
  Labels rounded_;
  double cheapest_killed_ = kInfinite;
  Work work_ = 0;

  std::vector<int> live_;  // Of the node being visited.
  std::vector<double> scratch_;
};

}  // namespace shardplan::solver
