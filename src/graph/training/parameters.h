#pragma once

#include "shardplan/graph/graph.h"

namespace shardplan {

// Marks the float parameters that have rank 1 or more or that a Trainable reads, except running statistics
// and those that a glob freezes.
// Throws Error if a glob matches no parameter.
std::vector<bool> trainable(const Graph& model, const std::vector<std::string>& frozen);

}  // namespace shardplan
