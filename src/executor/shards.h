#pragma once

#include "executor/regions.h"
#include "executor/supply.h"

namespace shardplan {

// The parts of one tensor on the devices that this process holds, by position in the mesh.
using Shards = std::vector<Array>;

Elements elements_of(const ElementType& type);

// The same elements, without a copy.
Array borrowed(const Array& array);

// Where a reduction is pending, the first device of each group gets the value and the others the identity.
Shards scatter(const Array& whole, const TensorLayout& layout, const ElementType& type);

// The same for the devices `held`, which are one or all. The shards may share memory with each other and with
// the supply, so they must not be written. If the supply has an extra dimension in front, `index` chooses
// along it.
Shards load_shards(const Supply& supply, int64_t index, const TensorLayout& layout, Range held);
// Whether they will lie in the memory of a value as they are.
bool can_borrow(const TensorLayout& layout, int64_t position);

// Finishes any pending reduction. Throws Failure if devices that should hold copies do not.
Array collect(const Shards& shards, const TensorLayout& layout, const ElementType& type);
// The same, asking for each position's shard once.
Array collect(const std::function<Array(int64_t)>& shard_at, const TensorLayout& layout,
              const ElementType& type);

}  // namespace shardplan
