#pragma once

#include "shardplan/graph/graph.h"

namespace shardplan {

struct MatchedPin {
  const Pin* home = nullptr;
  const Pin* use = nullptr;  // On a parameter's compute copy.
};
// By tensor.
using MatchedPins = std::vector<MatchedPin>;

// The last of the graph's pins that matches each name. In a training step these include `NAME:use` and
// `NAME:state`. Throws Error if a glob matches none.
MatchedPins match_pins(const Graph& graph);
// The name by which users pin a tensor.
std::string handle_of(const Graph& graph, TensorId id);
// The tensors that a pin matches, which rewrites must keep. A pin may match none.
std::vector<bool> pinned_tensors(const Graph& graph);
// The same pins, for a graph whose tensors have these origins.
MatchedPins inherit(const MatchedPins& matched, const std::vector<TensorId>& origins);

}  // namespace shardplan
