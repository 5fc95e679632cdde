#pragma once

#include "shardplan/graph/sharding.h"

namespace shardplan {

// What is left to decide about one signature's sharding.
struct Freedom {
  Assignment start;
  std::vector<DeviceAxis> axes;  // Still to be given a use.
  // The pieces of each factor. One that has none takes no axis.
  std::vector<Arrangement> pieces;
  // For each linear group, the reduction that may be pending on it, if any.
  std::vector<std::optional<Merge>> passable;
};

// Nothing is split yet.
Assignment whole_assignment(const Signature& signature);

// Every use of the axes: each splits a factor or a piece of one, carries a pending reduction, or holds
// copies. An axis too large for a piece may give it a part, and use the rest elsewhere. May list a sharding
// twice.
std::vector<Sharding> enumerate(const Signature& signature, const Mesh& mesh, Freedom freedom);

}  // namespace shardplan
