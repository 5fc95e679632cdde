#pragma once

#include <algorithm>
#include <cmath>

#include "solver/incumbent.h"

namespace shardplan::solver {

// What a search is after, and so what a labelling must do to be worth finding.
struct Goal {
  // The least overflow instead of the least cost that fits. The model's finite costs must all be zero.
  bool least_overflow = false;
  double gap = 0;
  double offset = 0;  // The gap is relative to the model's cost plus this.

  // Only labellings that cost at most `cutoff` and overflow by at most `allowance` would improve on `best`.
  double cutoff(const Model& model, const Score& best) const {
    if (!best.is_valid()) return model.ceiling;
    const double resolution = std::max(1.0, 4 * model.rounding_error());  // Costs are whole numbers.
    return best.cost - std::max(resolution, gap * std::abs(best.cost + offset));
  }
  int64_t allowance(const Model& model, const Score& best) const {
    if (!least_overflow) return 0;
    return best.conflicts > 0 ? model.most_bytes - model.least_room() : best.overflow - 1;
  }
};

}  // namespace shardplan::solver
