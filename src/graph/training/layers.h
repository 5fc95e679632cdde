#pragma once

#include "shardplan/graph/rewrite.h"

namespace shardplan {

// Whether each tensor depends on a source of this role.
std::vector<bool> depends_on(const Graph& graph, Role role);

// Whether each node multiplies or convolves data by weights.
std::vector<bool> weight_products(const Graph& graph);

// Sets the layer of each op on the way to the loss, from the structure of a forward pass alone.
void find_layers(Graph& graph, TensorId loss);

// Gives each layer its own alias of any weights that it shares with others, such as a table of positions. The
// aliases are in no layer, so neither are the sums of their gradients, which would make one layer unlike the
// rest.
Rewritten with_layers_apart(const Graph& forward);

}  // namespace shardplan
