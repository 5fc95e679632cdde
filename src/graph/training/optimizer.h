#pragma once

#include "shardplan/graph/training.h"

namespace shardplan {

struct Trained {
  TensorId parameter;
  TensorId gradient;
  int layer;
};

// Appends all that follows the backward pass: the sums over microbatches, the state and the updates. `share`
// is one microbatch's part of the loss. Names the step's outputs, and makes them the graph's. Throws Error if
// the model has taken one of the names.
void add_update(Graph& graph, TensorId loss, TensorId share, const std::vector<Trained>& trained,
                const StepOptions& options);

// The nodes, with each sum over microbatches moved up to about a layer after its gradient. That leaves time
// for the gradient's collective, and then frees it.
std::vector<int> with_sums_early(const Graph& step);

}  // namespace shardplan
