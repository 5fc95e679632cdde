#pragma once

#include "common/fail.h"
#include "shardplan/graph/graph.h"

namespace shardplan {

using Tensors = std::vector<TensorId>;
using Labels = std::vector<int64_t>;

// Adds primitives to a graph. Where there is nothing to do, the answer is the input itself.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph(graph) {}

  Shape shape(TensorId x) const { return graph[x].shape; }
  size_t rank(TensorId x) const { return graph[x].shape.size(); }
  DType dtype(TensorId x) const { return graph[x].dtype(); }

  TensorId node(std::string_view primitive, Tensors inputs, Attributes attributes);
  TensorId constant(const std::shared_ptr<const Array>& value);
  TensorId constant(Array value) { return constant(std::make_shared<const Array>(std::move(value))); }
  // With the dtype of `like`.
  TensorId scalar(double value, TensorId like);
  TensorId integer(int64_t value) { return constant(Array::of_integers(DType::kInt64, {}, {value})); }
  TensorId iota(const Shape& shape, int64_t axis, DType dtype = DType::kInt64);

  TensorId apply(std::string function, Tensors operands);
  TensorId apply(std::string function, TensorId x, double constant);
  TensorId cast(TensorId x, DType to);
  // 16-bit floats as float32, for the ops whose sums and quotients they would spoil.
  TensorId widened(TensorId x);

  // A new tensor with the same value.
  TensorId identity(TensorId x);
  TensorId reshape(TensorId x, const Shape& to);
  TensorId tile(TensorId x, const Shape& repeats);
  // NumPy's repeat: each element comes `count` times in a row.
  TensorId repeat_each(TensorId x, int axis, int64_t count);
  TensorId expand(TensorId x, const Shape& to);
  TensorId slice(TensorId x, int axis, int64_t start, int64_t length, int64_t step = 1);
  TensorId concat(Tensors parts, int axis);
  // Along a new dimension.
  TensorId stack(Tensors parts, int axis);
  // Adds margins that hold the scalar `value`.
  TensorId pad(TensorId x, int axis, int64_t before, int64_t after, TensorId value);
  // A vector with an entry for each channel of `x`, shaped to broadcast along its dimension 1.
  TensorId per_channel(TensorId values, TensorId x);
  TensorId reduce(Merge merge, TensorId x, const Shape& axes, bool keepdims);
  // The maximum that is taken off before exponentials. It must cancel out, since no gradient passes through
  // it.
  TensorId peak(TensorId x, const Shape& axes);
  TensorId mean(TensorId x, const Shape& axes, bool keepdims);
  // NumPy's einsum, with numbers for letters.
  TensorId einsum(Tensors operands, std::vector<Labels> labels, const Labels& result);

  Graph& graph;

 private:
  // Transposes, takes diagonals and sums, so that `x` has just the wanted labels.
  TensorId relabel(TensorId x, Labels labels, const Labels& wanted);
};

// first, first + 1, ..., end - 1
Shape count_up(int64_t first, int64_t end);

}  // namespace shardplan
