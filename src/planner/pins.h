#pragma once

#include "shardplan/graph/sharding.h"

namespace shardplan {

// What the user's pins and strategies demand, on one mesh.
struct Pins {
  std::map<TensorId, TensorLayout> tensors;
  // The only shardings that a node may take.
  std::map<int, std::vector<Sharding>> nodes;
  // Where a node cannot run in its strategy's layout, the operand passes through it. By node and tensor.
  std::map<std::pair<int, TensorId>, TensorLayout> detours;
};

// A pin, or nothing, for each tensor. Throws Error if a glob matches none.
std::vector<const Pin*> match_pins(const Graph& graph);

// If the planner chose the mesh, no pin may name its axes.
Pins resolve_pins(const Graph& graph, const std::vector<const Pin*>& matched, const Mesh& mesh,
                  bool mesh_is_given);

// Every layout in the graph's pins and strategies, as text.
std::vector<std::string> written_layouts(const Graph& graph);

}  // namespace shardplan
