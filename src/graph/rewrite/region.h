#pragma once

#include "shardplan/graph/equation.h"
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

// One node that gives the same tensor as several.
struct ProductRegion {
  // A Cast or Slice of gathered rows that is done on their table instead.
  struct Hoisted {
    TensorId output;
    int axis = 0;  // A Slice's, in the table.
  };

  // A tensor of the graph, or else a new Iota of this length.
  struct Input {
    TensorId tensor = -1;
    int64_t iota = 0;
    std::vector<Hoisted> hoisted;  // In the order in which they apply.
  };

  std::string_view primitive;
  Equation equation;
  std::vector<Input> inputs;
  int op = -1;  // The one whose name it takes.
};

// The region that ends in this tensor, if it is a product or a view of one.
std::optional<ProductRegion> region_ending_in(const Foldable& foldable, TensorId root);

}  // namespace shardplan
