#pragma once

#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {

// The reverse of `gather`, with `updates` shaped like its output. In row-major order, each replaces its
// element of the table, or is merged into it. Those for elements that this table does not hold are dropped.
void scatter(const Array& updates, const Array& indices, const Lookup& lookup, std::optional<Merge> merge,
             Array& table);

}  // namespace shardplan::kernels
