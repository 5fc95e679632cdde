// The look-up that Gather and Scatter share: their first input is the table, and their second the indices.
#pragma once

#include "shardplan/graph/primitive.h"

namespace shardplan::primitives {

// Throws Error if the indices do not suit the table.
kernels::Lookup lookup_of(const NodeView& view);
// The look-up into the part of the table that the device at `owner` holds.
kernels::Lookup lookup_at(const Call& call, int64_t owner);

}  // namespace shardplan::primitives
