#pragma once

#include "shardplan/graph/graph.h"

namespace shardplan {

// Whether the user said how to split the op, in MindSpore's way.
inline bool has_strategy(const Op& op) { return !op.strategy.empty() || !op.out_strategy.empty(); }

}  // namespace shardplan
