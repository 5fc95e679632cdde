// The equal layers of a large training step are solved as one, and so come out split alike.
#pragma once

#include "planner/flow.h"

namespace shardplan {

struct Folding {
  // Numbered from 0 in order of appearance. Nodes that share a number have the same candidates.
  std::vector<int> kinds;
  // By event. Memory changes evenly from one equal layer to the next, so it peaks in the first or the last.
  std::vector<bool> may_peak;
};

// A graph with few layers, or none, gains nothing.
bool is_worth_folding(const Graph& graph);
// Without `folds`, each node is of its own kind.
Folding fold_layers(const Graph& graph, const Flow& flow, bool folds);

}  // namespace shardplan
