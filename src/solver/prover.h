#pragma once

#include <map>
#include <optional>

#include "solver/goal.h"
#include "solver/relaxation.h"

namespace shardplan::solver {

// Best-first branch and bound, a sweep at a time. Every labelling that it rounds goes to the incumbent.
class Prover {
 public:
  Prover(const Model& model, const Goal& goal, Prices prices, Incumbent& incumbent);

  void step();
  // Whether nothing is left that could improve on the incumbent by more than the goal's gap.
  bool done() const { return !current_ && open_.empty(); }
  // No labelling that fits is cheaper.
  double bound() const;
  const Prices& prices() const { return prices_; }
  Work work() const { return relaxation_.work() + work_; }

 private:
  // The labellings that keep to some of the labels.
  struct Branch {
    Relaxation::Alive alive;
    std::vector<std::pair<int, double>> prices;
  };
  // The branch being bounded.
  struct Visit {
    double bound;
    PriceSteps steps;
    int sweeps = 0;
    int idle_sweeps = 0;
  };

  void open_best_branch();
  void discard(double bound);
  bool kill_oversized(int64_t allowance);
  void note_doubts();
  void split();

  const Model& model_;
  Goal goal_;
  Incumbent& incumbent_;
  Relaxation relaxation_;
  Prices prices_;
  std::optional<Visit> current_;
  std::multimap<double, Branch> open_;  // By bound.
  double cheapest_discarded_ = kInfinite;
  bool at_root_ = true;
  Labels previous_;
  std::vector<double> doubts_;
  Labels rivals_;
  Work work_ = 0;
};

}  // namespace shardplan::solver
