#pragma once

#include "shardplan/program/plan.h"

namespace shardplan {

// A node of the imported graph that runs as a step of a Fused kernel, and the layouts in which it does.
struct FusedNode {
  const Node* node;
  Sharding sharding;
};

// By node of the planned graph, in the order in which they run. A training step has none, since most of its
// tensors have no origin.
std::vector<std::vector<FusedNode>> fused_nodes(const Plan& plan);

}  // namespace shardplan
