#pragma once

#include <compare>

#include "solver/prices.h"

namespace shardplan::solver {

// How good a labelling is; less is better.
struct Score {
  int conflicts = 0;     // Infinite costs that it pays.
  int64_t overflow = 0;  // Bytes beyond the room at the worst point.
  double cost = 0;       // The finite costs.

  bool is_valid() const { return conflicts == 0 && overflow == 0; }
  // NOLINTNEXTLINE(modernize-use-nullptr): the check misreads the code that the compiler writes for this.
  auto operator<=>(const Score&) const = default;
};

// The score of a labelling, but for its overflow.
Score finite_costs(const Model& model, const Labels& labels);

// The best labelling so far, which takes what is good from every other that it is shown.
class Incumbent {
 public:
  Incumbent(const Model& model, const Labels& labels);
  explicit Incumbent(const Model& model) : Incumbent(model, Labels(model.size())) {}

  // The nodes where `other` differs fall into groups with no edge between them, so each group can be swapped
  // in on its own. Picks the swaps as for a knapsack, and returns whether the score improved.
  bool fuse(const Labels& other, const Prices& prices);

  const Labels& labels() const { return labels_; }
  const Score& score() const { return score_; }
  Work work() const { return work_; }

 private:
  bool adopt_if_better(const Labels& labels);

  const Model& model_;
  Labels labels_;
  Score score_;
  std::vector<int64_t> excess_;
  Work work_ = 0;
};

}  // namespace shardplan::solver
