// Ops that choose between two values by comparing positions. Each device counts out its own, so none is
// stored.
#include "frontend/ops/ops.h"

namespace shardplan::frontend {
namespace {

// Compares each element's column with its row plus `k`, in the last two dimensions of the input.
TensorId against_diagonal(OpCall& op, const char* comparison, TensorId k) {
  const Shape shape = op.shape(op.inputs[0]);
  if (shape.size() < 2) fail("it needs a matrix, not {}", to_string(shape));
  const TensorId columns = op.iota({1, shape.back()}, 1);
  TensorId rows = op.iota({shape.rbegin()[1], 1}, 0);
  if (k != kAbsent) rows = op.apply("Add", {rows, k});
  return op.apply(comparison, {columns, rows});
}

TensorId diagonal_number(OpCall& op) {
  if (op.has_input(1)) return op.reshape(op.inputs[1], {});
  return op.attributes.has("k") ? op.integer(op.attributes.integer("k")) : kAbsent;
}

Tensors trilu(OpCall& op) {
  const char* comparison = op.attributes.flag("upper", true) ? "GreaterOrEqual" : "LessOrEqual";
  const TensorId kept = against_diagonal(op, comparison, diagonal_number(op));
  return {op.apply("Where", {kept, op.inputs[0], op.scalar(0, op.inputs[0])})};
}

Tensors eye_like(OpCall& op) {
  const TensorId x = op.inputs[0];
  if (op.rank(x) != 2) fail("it needs a matrix, not {}", to_string(op.shape(x)));
  const DType dtype = op.attributes.has("dtype") ? op.dtype_attribute("dtype") : op.dtype(x);
  return {op.cast(against_diagonal(op, "Equal", diagonal_number(op)), dtype)};
}

// True where the position along `axis` is the index. The indices have extent 1 there.
TensorId is_hot(OpCall& op, TensorId indices, int axis, int64_t depth) {
  Shape classes(op.rank(indices) - axis, 1);
  classes[0] = depth;
  return op.apply("Equal", {indices, op.iota(classes, 0)});
}

Tensors one_hot(OpCall& op) {
  const double depth = op.attributes.real("depth");
  if (!(depth >= 1 && depth < 0x1p53)) fail("depth cannot be {}", depth);
  if (!op.has_input(1) || op.shape(op.inputs[1]) != Shape{2})
    fail("its input 'values' must hold the off and on values");
  const auto classes = static_cast<int64_t>(depth);
  Shape shape = op.shape(op.inputs[0]);
  const int axis = normalize_axis(op.attributes.integer("axis", -1), shape.size() + 1);
  shape.insert(shape.begin() + axis, 1);
  TensorId indices = op.reshape(op.cast(op.inputs[0], DType::kInt64), shape);
  if (op.opset >= 11) {
    const TensorId from_end = op.apply("Add", {indices, op.integer(classes)});
    indices = op.apply("Where", {op.apply("Less", indices, 0.0), from_end, indices});
  }
  const TensorId off = op.slice(op.inputs[1], 0, 0, 1), on = op.slice(op.inputs[1], 0, 1, 1);
  return {op.apply("Where", {is_hot(op, indices, axis, classes), on, off})};
}

Tensors hardmax(OpCall& op) {
  TensorId x = op.float_input();
  // Before opset 13, the input counted as a matrix cut at the axis.
  if (op.opset < 13) x = op.invoke("Flatten", {x}, {{"axis", int64_t{op.axis(1)}}});
  const int axis = op.opset < 13 ? 1 : op.axis(-1);
  if (op.shape(x)[axis] == 0) return op.inputs;
  const TensorId hot =
      is_hot(op, op.invoke("ArgMax", {x}, {{"axis", int64_t{axis}}}), axis, op.shape(x)[axis]);
  return {op.reshape(op.cast(hot, op.dtype(x)), op.shape(op.inputs[0]))};
}

}  // namespace

OpDefinitions mask_ops() {
  return {
      {"Trilu", 1, 2, {}, {"upper", "k"}, trilu},
      {"EyeLike", 1, 1, {}, {"dtype", "k"}, eye_like},
      {"OneHot", 1, 1, {"depth", ""}, {"axis"}, one_hot},
      {"Hardmax", 1, 1, {}, {"axis"}, hardmax},
  };
}

}  // namespace shardplan::frontend
