#pragma once

#include "executor/world.h"
#include "shardplan/cluster/cluster.h"

namespace shardplan {

// Times kernels and collectives on all the processes at once, through the executor that runs plans, and fits
// a cluster to them. Every process calls it, and the leader's answer is the one that counts.
Cluster calibrate(World& world);

}  // namespace shardplan
