#pragma once

#include "shardplan/graph/graph.h"
#include "shardplan/layout/arrangement.h"

namespace shardplan {

// The pieces into which reshapes, tiles and equal splits cut each dimension, spread to the ops around them.
// An op that can split on the same pieces as its neighbours lets a layout pass through for free.
class Factorings {
 public:
  explicit Factorings(const Graph& graph);

  // The pieces of each factor of one of the node's signatures. A factor that is not cut has one or none.
  std::vector<Arrangement> of(const Node& node, const Signature& signature) const;

 private:
  // Returns the tensors that got finer.
  std::vector<TensorId> spread(const Node& node, const Signature& signature);

  std::vector<std::vector<Arrangement>> dims_;  // By tensor.
};

}  // namespace shardplan
