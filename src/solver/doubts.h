#pragma once

#include <optional>

#include "solver/relaxation.h"

namespace shardplan::solver {

// Where the relaxation cannot make up its mind, and so where to branch. A node is in doubt if rounding has to
// give it a label that it regrets, or if it swings between labels that hold much and little as prices move.
class Doubts {
 public:
  // Some of a node's live labels, but not all.
  struct Split {
    int node;
    std::vector<int> labels;
  };

  explicit Doubts(const Model& model) : model_(model), doubts_(model.size()) {}

  // Call after each sweep. `fresh` says that the one before was not noted, or was of another branch.
  void note(const Relaxation& relaxation, const Prices& prices, bool fresh);
  // Nothing if only one labelling lives.
  std::optional<Split> split(const Relaxation& relaxation, const Prices& prices) const;

 private:
  struct Doubt {
    double regret = 0;
    double swing = 0;
    int label = 0;
    std::pair<int, int> swung_between;
  };

  const Model& model_;
  std::vector<Doubt> doubts_;
};

}  // namespace shardplan::solver
