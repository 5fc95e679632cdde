#pragma once

#include <optional>

#include "shardplan/solver/solver.h"
#include "solver/model.h"

namespace shardplan::solver {

// How a problem's integer costs become a model's, and how a bound on the model's goes back.
class CostScale {
 public:
  // Costs from `threshold` up become infinite, which lets nodes merge.
  static CostScale excluding(const Problem& problem, int64_t threshold) { return {problem, threshold}; }
  // A forbidden cost becomes just dearer than all other costs together, which keeps their digits.
  static CostScale admitting_forbidden(const Problem& problem) { return {problem, std::nullopt}; }
  // The same, with every allowed cost at zero.
  CostScale without_costs() const;

  std::vector<double> scaled(const std::vector<int64_t>& costs) const;
  // A lower bound on every total of the problem, from one on every finite total of the model.
  Total lower_bound(double model_bound) const;
  // The model's costs leave out this part of every total.
  Total offset() const { return offset_; }
  // How far totals without a forbidden cost can be from the offset, up to kForbidden.
  int64_t spread() const { return penalty_ - 1; }

 private:
  CostScale(const Problem& problem, std::optional<int64_t> threshold);

  std::optional<int64_t> threshold_;
  bool costs_count_ = true;
  Total offset_ = 0;     // The negative costs at their least.
  int64_t penalty_ = 0;  // What kForbidden becomes when it is admitted.
};

// The problem under `limit`, label for choice and node for node.
Model translate(const Problem& problem, const CostScale& scale, std::optional<int64_t> limit);

}  // namespace shardplan::solver
