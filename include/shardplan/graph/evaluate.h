#pragma once

#include "shardplan/graph/graph.h"

namespace shardplan {

// Runs one node unsharded.
std::vector<Value> evaluate_node(const Graph& graph, const Node& node, const std::vector<Value>& inputs);

// Runs, unsharded, just the nodes that the wanted tensors need. A source takes its value from `given`, or
// else from the graph; throws Error if one has neither.
std::vector<Value> evaluate(const Graph& graph, std::span<const TensorId> wanted, const Values& given = {});

}  // namespace shardplan
