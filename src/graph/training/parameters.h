#pragma once

#include "shardplan/graph/graph.h"

namespace shardplan {

// Marks the float parameters of rank 1 or more, except running statistics and those that a glob freezes.
// Throws Error if a glob matches no parameter.
std::vector<bool> trainable(const Graph& model, const std::vector<std::string>& frozen);

}  // namespace shardplan
