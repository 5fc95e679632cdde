// With several microbatches, an input's value holds one for each, along a leading dimension.
#pragma once

#include "shardplan/graph/evaluate.h"

namespace shardplan {

// The source as its value is given.
Tensor as_given(const Graph& graph, TensorId source);
// Throws Error unless such a value suits that.
void require_suits_source(const Graph& graph, TensorId source, DType dtype, const Shape& shape);
// The sources, with the inputs of one microbatch.
Values microbatch_of(const Graph& graph, Values sources, int64_t index);

}  // namespace shardplan
