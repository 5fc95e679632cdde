#pragma once

#include "shardplan/redistribute/redistribute.h"

namespace shardplan {

// Runs the plan on simulated devices. Throws Failure unless each ends with the right elements of `to`, and
// the messages and the buffers show exactly the plan's traffic and peak. Throws Error if it cannot fit in
// memory.
void check_redistribution(const TensorLayout& from, const TensorLayout& to, const Redistribution& plan);

}  // namespace shardplan
