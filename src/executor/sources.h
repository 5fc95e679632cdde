// What executor.h says of sources, for values that need not be in memory.
#pragma once

#include "executor/supply.h"
#include "executor/world.h"

namespace shardplan {

struct SuppliedSources {
  Supplies supplies;
  std::vector<TensorId> seeded;
};

void require_suitable(const Graph& graph, const NamedSupplies& given);
// Seeded values are the same in any world. Finding seeded indices that are in range may take reading other
// sources, and `before_reading` is called ahead of that.
SuppliedSources supply_sources(const Graph& graph, const NamedSupplies& given, uint64_t seed, World& world,
                               const std::function<void(const Supplies&)>& before_reading = nullptr);

}  // namespace shardplan
