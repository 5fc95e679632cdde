#pragma once

#include "shardplan/graph/graph.h"

namespace shardplan {

struct Rewritten {
  Graph graph;
  // For each of its tensors, the one in the first graph that has the same value, or -1.
  std::vector<TensorId> origins;
};

// Makes a graph describe what a real run would do:
//   - reshapes, transposes and broadcasts fold into the einsums beside them;
//   - written-out attention, with its masks and grouped heads, becomes one primitive;
//   - a gather of matrices followed by a product becomes a product by expert.
// The outputs, the kept tensors and the ops that have strategies stay as they are.
Rewritten rewrite(const Graph& graph, const std::vector<bool>& kept);

}  // namespace shardplan
