#include "graph/rewrite/foldable.h"

#include "graph/strategy.h"

namespace shardplan {

Foldable::Foldable(const Graph& graph, std::vector<bool> kept)
    : graph_(graph), kept_(std::move(kept)), readers_(graph.tensors().size()) {
  for (const TensorId output : graph.outputs()) kept_[output] = true;
  for (const Node& node : graph.nodes()) {
    for (const TensorId input : node.inputs) ++readers_[input];
  }
}

const Node* Foldable::free_producer(TensorId tensor) const {
  if (graph_[tensor].producer < 0) return nullptr;
  const Node& node = graph_.nodes()[graph_[tensor].producer];
  return has_strategy(graph_.ops()[node.op]) ? nullptr : &node;
}

}  // namespace shardplan
