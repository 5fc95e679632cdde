#pragma once

#include "executor/steps.h"
#include "shardplan/graph/signature.h"

namespace shardplan {

// Each device's part of one tensor, by position in the mesh.
using Shards = std::vector<Array>;

Elements elements_of(const ElementType& type);

// Where a reduction is pending, the first device of each group gets the value and the others the identity.
Shards scatter(const Array& whole, const TensorLayout& layout, const ElementType& type);

// Finishes any pending reduction. Throws Failure if devices that should hold copies do not.
Array collect(const Shards& shards, const TensorLayout& layout, const ElementType& type);

}  // namespace shardplan
