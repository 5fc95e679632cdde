// The look-up that Gather, Scatter and ScatterAdd share. Their second input is the indices. The table is
// their first, or ScatterAdd's output.
#pragma once

#include "shardplan/graph/primitive.h"

namespace shardplan::primitives {

// Throws Error if the indices do not suit the table.
kernels::Lookup lookup_of(const NodeView& view);
// That of a Gather from the table.
Signature lookup_signature(const NodeView& view);
// The look-up into the part of the table that the device at `owner` holds.
kernels::Lookup lookup_at(const Call& call, int64_t owner);

}  // namespace shardplan::primitives
