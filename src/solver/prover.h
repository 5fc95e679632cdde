#pragma once

#include <map>
#include <memory>
#include <optional>

#include "solver/doubts.h"
#include "solver/goal.h"
#include "solver/price_ascent.h"

namespace shardplan::solver {

// Best-first branch and bound, a sweep at a time. It shows the incumbent the labellings that it rounds.
class Prover {
 public:
  Prover(const Model& model, const Goal& goal, Prices prices, Incumbent& incumbent);

  void step();
  // Whether nothing is left that could improve on the incumbent by more than the goal's gap.
  bool done() const { return !visit_ && open_.empty(); }
  // No labelling that fits is cheaper. Infinite if there is none.
  double bound() const;
  const Prices& prices() const { return prices_; }
  const Labels& rounded() const { return relaxation_.rounded(); }
  Work work() const { return work_ + relaxation_.work() + incumbent_.work(); }

 private:
  // The labellings that keep to some of the labels, and where their parent's relaxation had got to.
  struct Branch {
    Relaxation::Alive alive;
    Prices::Sparse prices;
    std::shared_ptr<const Relaxation::Messages> messages;
  };
  // The branch being bounded.
  struct Visit {
    double bound;
    int next_review;  // After so many sweeps, then twice as many, and so on.
    PriceAscent ascent;
    int sweeps = 0;
    double reached = -kInfinite;   // The best bound of its own sweeps,
    double reviewed = -kInfinite;  // and what that was at the last review.
  };

  void visit_best_branch();
  void discard(double bound);
  bool kill_oversized(int64_t allowance);
  void use_rounding(double bound, int64_t allowance);
  void review(double cutoff);
  void split();

  const Model& model_;
  Goal goal_;
  Incumbent& incumbent_;
  Relaxation relaxation_;
  Doubts doubts_;
  Prices prices_;
  std::optional<Visit> visit_;
  std::multimap<double, Branch> open_;  // By bound, and the newest first among equals.
  double cheapest_discarded_ = kInfinite;
  Work work_ = 0;
};

}  // namespace shardplan::solver
