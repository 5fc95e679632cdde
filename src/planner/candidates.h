#pragma once

#include "planner/catalog.h"
#include "planner/pins.h"

namespace shardplan {

// For each node, the candidates that the pins leave it, and those that let it take a pinned layout as it is.
// Adds the `extra` sharding of each node, if there are any. A strategy that an option rules out becomes a
// detour.
std::vector<const Candidates*> choose_candidates(Catalog& catalog, Pins& pins,
                                                 const std::vector<Sharding>& extra = {});

}  // namespace shardplan
