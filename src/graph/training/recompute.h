#pragma once

#include "shardplan/graph/training.h"

namespace shardplan {

// Copies the nodes of a step in this order. Where the backward pass reads a forward tensor that is not worth
// keeping, or that the mode does not keep, it gets a clone that is made just in time.
Rewritten with_recomputation(const Graph& step, const std::vector<int>& order, Recompute mode, bool eager);

}  // namespace shardplan
