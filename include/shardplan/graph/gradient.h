#pragma once

#include "shardplan/graph/graph.h"

namespace shardplan {

// Appends the backward pass of a scalar, and returns its gradient with respect to each of `sources`, or -1
// where it does not depend on one. Each new op takes the name and the layer of the op that it reverses.
std::vector<TensorId> differentiate(Graph& graph, TensorId loss, std::span<const TensorId> sources);

}  // namespace shardplan
