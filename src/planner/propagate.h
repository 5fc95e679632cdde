// The searches that do not search: each dictates one sharding for every node.
#pragma once

#include "planner/pins.h"

namespace shardplan {

// Splits the inputs' first dimension over all devices, and nothing else.
std::vector<Sharding> data_parallel(const Graph& graph, const Mesh& mesh);

// Spreads each split of a pinned tensor, forwards and backwards, to every dimension that shares a factor with
// it, and splits nothing else. With nothing pinned, it is data parallel.
std::vector<Sharding> propagate(const Graph& graph, const Mesh& mesh, const Pins& pins);

}  // namespace shardplan
