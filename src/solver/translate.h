#pragma once

#include <optional>

#include "shardplan/solver/solver.h"
#include "solver/model.h"

namespace shardplan::solver {

// How a problem's integer costs become a model's, and how a bound on the model's goes back.
class CostScale {
 public:
  enum class Forbidden {
    kExcluded,  // Infinite, which lets nodes merge.
    kDear       // Just dearer than all other costs together, which keeps their digits.
  };

  CostScale(const Problem& problem, Forbidden forbidden);
  // The same, with every allowed cost at zero.
  CostScale without_costs() const;

  std::vector<double> scaled(const std::vector<int64_t>& costs) const;
  // A lower bound on every total of the problem, from one on every finite total of the model.
  Total lower_bound(double model_bound) const;
  // The model's costs leave out this part of every total.
  Total offset() const { return offset_; }

 private:
  Forbidden forbidden_;
  bool costs_count_ = true;
  Total offset_ = 0;     // The negative costs at their least.
  int64_t penalty_ = 0;  // What kForbidden becomes when it is dear.
};

// The problem under `limit`, label for choice and node for node.
Model translate(const Problem& problem, const CostScale& scale, std::optional<int64_t> limit);

}  // namespace shardplan::solver
