#pragma once

#include "shardplan/graph/rewrite.h"

namespace shardplan {

// Joins element-wise nodes, and a reduction after them, into kernels that store nothing in between. A kernel
// stays within one op if `eager` or outside the layers, and otherwise within one layer and pass. The outputs,
// the kept tensors, the gradients of parameters and the ops that have strategies stay as they are.
Rewritten fuse(const Graph& graph, const std::vector<bool>& kept, bool eager);

// The same for a graph without layers or passes. A kernel may span any ops, but has one output, and ends at
// each tensor that could be cheaper to redistribute than those around it.
Rewritten fuse_inference(const Graph& graph, const std::vector<bool>& kept);

}  // namespace shardplan
