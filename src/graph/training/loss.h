#pragma once

#include "shardplan/graph/training.h"

namespace shardplan {

// The output of a model that its loss comes from. Throws Error if there is none that suits.
TensorId trained_output(const Graph& model, std::optional<Loss> loss);

// Adds the input `target`, and the mean loss of a prediction against it.
TensorId add_loss(Graph& graph, TensorId prediction, Loss loss);

}  // namespace shardplan
