#pragma once

#include <functional>
#include <vector>

#include "solver/mapping.h"

namespace shardplan::solver {

// Each of these keeps, for any amount of extra room, a cheapest labelling that fits.

// Drops labels of infinite cost, and merges each node into a neighbour whose label forces its own.
Mapping merge_forced(const Model& model);
// Drops each label that another beats or equals in cost and in memory, whatever the neighbours choose.
// Nodes not reached when `stop` says so, or when it has taken too long, keep all their labels.
Mapping drop_dominated(const Model& model, const std::function<bool()>& stop);

// A model made smaller step by step, and the way back.
class Reduction {
 public:
  explicit Reduction(Model model) : model_(std::move(model)) {}
  Reduction(const Model& model, Mapping first);

  // Merges for as long as that pays.
  void merge();
  // Merges and drops dominated labels for as long as that pays, or until `stop` says so.
  void simplify(const std::function<bool()>& stop);

  const Model& model() const { return model_; }
  Labels lift(Labels labels) const;
  Work work() const { return work_; }

 private:
  void apply(const Model& model, Mapping mapping);

  Model model_;
  std::vector<Mapping> steps_;
  Work work_ = 0;
};

}  // namespace shardplan::solver
