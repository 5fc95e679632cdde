#pragma once

#include "shardplan/graph/rewrite.h"

namespace shardplan {

// Joins element-wise nodes, and a reduction after them, into kernels that store nothing in between. A kernel
// stays within one op if `eager` or outside the layers, and otherwise within one layer and pass. The outputs,
// the kept tensors, the gradients of parameters and the ops that have strategies stay as they are.
Rewritten fuse(const Graph& graph, const std::vector<bool>& kept, bool eager);

}  // namespace shardplan
