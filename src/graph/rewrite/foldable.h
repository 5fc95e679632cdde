#pragma once

#include "shardplan/graph/graph.h"

namespace shardplan {

// Which nodes of a graph may be folded into the ones after them.
class Foldable {
 public:
  Foldable(const Graph& graph, std::vector<bool> kept);

  const Graph& graph() const { return graph_; }
  // Null if the tensor is a source, or its op has a strategy.
  const Node* free_producer(TensorId tensor) const;
  // Also null if the tensor must stay.
  const Node* producer(TensorId tensor) const { return kept_[tensor] ? nullptr : free_producer(tensor); }
  int readers(TensorId tensor) const { return readers_[tensor]; }

 private:
  const Graph& graph_;
  std::vector<bool> kept_;
  std::vector<int> readers_;
};

}  // namespace shardplan
