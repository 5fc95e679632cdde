#pragma once

#include "graph/rewrite/foldable.h"
#include "shardplan/graph/equation.h"

namespace shardplan {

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
