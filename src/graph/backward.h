// What the primitives' gradients are written with.
//
// A gradient may come back in any shape that broadcasts to its tensor's, so that a sum's is never written
// out. Apply, Cast and Reduce take it as it is, and for every other primitive it is expanded first.
#pragma once

#include <functional>

#include "graph/builder.h"
#include "shardplan/graph/primitive.h"

namespace shardplan {

class Backward : public Builder {
 public:
  using Builder::Builder;

  // A scalar. The whole backward pass has one for each dtype and value.
  TensorId number(double value, DType dtype);
  TensorId zeros(DType dtype, const Shape& shape) { return expand(number(0, dtype), shape); }
  // `x` where `test` holds, and otherwise 0.
  TensorId only_where(TensorId test, TensorId x) { return apply("Where", {test, x, number(0, dtype(x))}); }
  // Each is the other's gradient. They take their "form" and "axis" from `lookup`.
  TensorId gather(TensorId table, TensorId indices, const Attributes& lookup);
  TensorId scatter_add(TensorId updates, TensorId indices, const Shape& table, const Attributes& lookup);
};

// How the elements of some operands meet in those of a result, as in a Reduce or a Scatter.
struct Meeting {
  Merge merge;
  Tensors operands;
  std::vector<bool> wanted;
  // Merges tensors that are shaped like the operands.
  std::function<TensorId(Merge, const Tensors&)> combine;
  // Gives each element of one operand the value that a tensor has at its element of the result.
  std::function<TensorId(TensorId, size_t)> spread;
};

// The operands' gradients. Equal maxima or minima share theirs evenly, and a product may have zeros.
Tensors pull_back(Backward& backward, const Meeting& meeting, TensorId result, TensorId gradient);

}  // namespace shardplan
