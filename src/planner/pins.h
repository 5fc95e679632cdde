#pragma once

#include "graph/pin_globs.h"
#include "shardplan/export/target.h"
#include "shardplan/graph/sharding.h"

namespace shardplan {

class RecipeRules;

// Layouts that one tensor's home, or some operands of one node, must not have.
struct Taboo {
  TensorId tensor = -1;
  int node = -1;
  std::vector<int> operands;
  std::vector<std::vector<TensorLayout>> taken;
};

// What the user's pins and strategies demand, on one mesh.
struct Pins {
  std::map<TensorId, TensorLayout> tensors;
  // The copies of parameters that the forward and backward passes compute with.
  std::map<TensorId, TensorLayout> uses;
  // The only shardings that a node may take.
  std::map<int, std::vector<Sharding>> nodes;
  // Where a node cannot run in its strategy's layout, the operand passes through it. By node and tensor.
  std::map<std::pair<int, TensorId>, TensorLayout> detours;
  std::shared_ptr<RecipeRules> recipe;
  std::optional<Taboo> taboo;
};

// If the planner chose the mesh, no pin may name its axes.
Pins resolve_pins(const Graph& graph, const MatchedPins& matched, const Mesh& mesh, bool mesh_is_given);

// Names the first tensor whose pin or strategy the target cannot express, and the reason.
std::optional<std::string> why_inexpressible(const Graph& graph, const Pins& pins, Target target);

// Every layout in the graph's pins and strategies, as text.
std::vector<std::string> written_layouts(const Graph& graph);

}  // namespace shardplan
