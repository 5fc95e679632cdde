// Ops that make tensors, or rearrange their elements.
#include <algorithm>
#include <cmath>

#include "frontend/ops/ops.h"

namespace shardplan::frontend {
namespace {

Tensors reshape(OpCall& op) {
  const Shape from = op.shape(op.inputs[0]), asked = op.attributes.integers("shape");
  const auto refuse = [&] { fail("shape {} cannot be reshaped to {}", to_string(from), to_string(asked)); };
  Shape to = asked;
  for (size_t dim = 0; dim < to.size(); ++dim) {
    if (to[dim] != 0 || op.attributes.flag("allowzero")) continue;
    if (dim >= from.size()) refuse();
    to[dim] = from[dim];
  }
  const auto open = std::ranges::find(to, -1);
  if (open != to.end()) *open = 1;
  if (std::ranges::any_of(to, [](int64_t extent) { return extent < 0; })) refuse();
  if (open != to.end()) {
    if (element_count(to) == 0) refuse();
    *open = element_count(from) / element_count(to);
  }
  if (element_count(to) != element_count(from)) refuse();
  return {op.reshape(op.inputs[0], to)};
}

Tensors flatten(OpCall& op) {
  const Shape from = op.shape(op.inputs[0]);
  const size_t axis = op.attributes.integer("axis", 1) == std::ssize(from) ? from.size() : op.axis(1);
  const std::span all(from);
  return {op.reshape(op.inputs[0], {element_count(all.first(axis)), element_count(all.subspan(axis))})};
}

Tensors squeeze(OpCall& op) {
  const Shape from = op.shape(op.inputs[0]);
  const Shape axes = op.attributes.has("axes") ? op.axes("axes", from.size()) : Shape();
  Shape to;
  for (int64_t dim = 0; dim < std::ssize(from); ++dim) {
    const bool dropped = axes.empty() ? from[dim] == 1 : std::ranges::count(axes, dim) > 0;
    if (dropped && from[dim] != 1) fail("dimension {} of {} is not of size 1", dim, to_string(from));
    if (!dropped) to.push_back(from[dim]);
  }
  return {op.reshape(op.inputs[0], to)};
}

Tensors unsqueeze(OpCall& op) {
  Shape to = op.shape(op.inputs[0]);
  Shape axes = op.axes("axes", to.size() + op.attributes.integers("axes").size());
  std::ranges::sort(axes);
  for (const int64_t axis : axes) to.insert(to.begin() + axis, 1);
  return {op.reshape(op.inputs[0], to)};
}

Tensors transpose(OpCall& op) {
  const Labels dims = count_up(0, op.rank(op.inputs[0]));
  const Labels order =
      op.attributes.has("perm") ? op.axes("perm", dims.size()) : Labels(dims.rbegin(), dims.rend());
  if (order.size() != dims.size()) {
    fail("perm {} does not order the dimensions of {}", to_string(order), to_string(op.shape(op.inputs[0])));
  }
  return {op.einsum(op.inputs, {dims}, order)};
}

Tensors slice(OpCall& op) {
  const Shape starts = op.attributes.integers("starts"), ends = op.attributes.integers("ends");
  const Shape steps = op.attributes.has("steps") ? op.attributes.integers("steps") : Shape(starts.size(), 1);
  TensorId x = op.inputs[0];
  const Shape axes =
      op.attributes.has("axes") ? op.axes("axes", op.rank(x)) : count_up(0, std::ssize(starts));
  if (ends.size() != starts.size() || steps.size() != starts.size() || axes.size() != starts.size()) {
    fail("starts, ends, axes and steps must be equally long");
  }
  for (size_t i = 0; i < starts.size(); ++i) {
    const int axis = normalize_axis(axes[i], op.rank(x));
    const int64_t extent = op.shape(x)[axis], step = std::max(steps[i], -INT64_MAX);
    if (step == 0) fail("a step cannot be 0");
    if (extent == 0) continue;
    const auto place = [&](int64_t index, int64_t lowest) {
      return std::clamp(index < 0 ? index + extent : index, lowest, step > 0 ? extent : extent - 1);
    };
    const int64_t start = place(starts[i], 0), end = place(ends[i], step > 0 ? 0 : -1);
    const int64_t distance = std::max<int64_t>(0, step > 0 ? end - start : start - end);
    x = op.slice(x, axis, start, ceil_div(distance, std::abs(step)), step);
  }
  return {x};
}

Tensors split(OpCall& op) {
  const int axis = op.axis(0);
  const int64_t extent = op.shape(op.inputs[0])[axis], count = static_cast<int64_t>(op.output_count);
  if (op.attributes.integer("num_outputs", count) != count)
    fail("num_outputs must match its {} outputs", count);
  Shape lengths(count, ceil_div(extent, count));
  if (op.attributes.has("num_outputs")) lengths.back() = extent - lengths[0] * (count - 1);
  if (op.attributes.has("split")) lengths = op.attributes.integers("split");
  Shape starts = {0};
  for (const int64_t length : lengths) starts.push_back(checked_add(starts.back(), length));
  if (std::ssize(lengths) != count || starts.back() != extent || std::ranges::min(lengths) < 0) {
    fail("it cannot split {} elements into {} for its {} outputs", extent, to_string(lengths), count);
  }
  starts.pop_back();
  return op.graph.add_node("Slice", op.inputs,
                           {{"axis", int64_t{axis}}, {"starts", starts}, {"lengths", lengths}});
}

Tensors concat(OpCall& op) { return {op.concat(op.inputs, op.axis())}; }

Tensors shape_of(OpCall& op) {
  const Shape all = op.shape(op.inputs[0]);
  const int64_t rank = std::ssize(all);
  const auto place = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + rank : index, 0, rank);
  };
  const int64_t start = place(op.attributes.integer("start", 0));
  const Shape some(all.begin() + start,
                   all.begin() + std::max(start, place(op.attributes.integer("end", rank))));
  return {op.constant(Array::of_integers(DType::kInt64, {std::ssize(some)}, some))};
}

// A tensor as it is; a plain number as float32 or int64.
std::shared_ptr<const Array> literal(const Attributes& attributes, std::string_view name, bool as_float) {
  const auto found = attributes.all().find(name);
  if (found == attributes.all().end() ||
      std::holds_alternative<std::shared_ptr<const Array>>(found->second)) {
    return attributes.array(name);
  }
  if (const auto* list = std::get_if<Shape>(&found->second)) {
    return std::make_shared<Array>(
        Array::of_integers(as_float ? DType::kFloat32 : DType::kInt64, {std::ssize(*list)}, *list));
  }
  return std::make_shared<Array>(as_float || std::holds_alternative<double>(found->second)
                                     ? Array::of(DType::kFloat32, {}, {attributes.real(name)})
                                     : Array::of_integers(DType::kInt64, {}, {attributes.integer(name)}));
}

Tensors constant(OpCall& op) {
  if (op.attributes.all().size() != 1) fail("it needs exactly one attribute for its value");
  const std::string& name = op.attributes.all().begin()->first;
  return {op.constant(literal(op.attributes, name, name.starts_with("value_float")))};
}

Tensors constant_of_shape(OpCall& op) {
  if (!op.attributes.has("value")) op.attributes.set("value", 0.0);
  const Shape shape = op.attributes.integers(op.attributes.has("input") ? "input" : "shape");
  element_count(shape);
  Array value = literal(op.attributes, "value", true)->clone();
  if (value.size() != 1) fail("its value must be one element, not {}", type_of(value));
  value.reshape(Shape(shape.size(), 1));
  return {op.tile(op.constant(std::move(value)), shape)};
}

Tensors range(OpCall& op) {
  const Attributes& given = op.attributes;
  DType dtype = DType::kInt64;
  for (const char* name : {"start", "limit", "delta"}) {
    const DType own = literal(given, name, false)->dtype();
    if (own != DType::kInt64) dtype = own;
  }
  if (given.real("delta") == 0) fail("delta cannot be 0");
  if (is_float(dtype)) {
    const double count = std::ceil((given.real("limit") - given.real("start")) / given.real("delta"));
    if (!(count < 0x1p62)) fail("it would have {} elements", count);
    const TensorId steps = op.iota({static_cast<int64_t>(std::max(count, 0.0))}, 0, dtype);
    return {op.apply("Add", op.apply("Mul", steps, given.real("delta")), given.real("start"))};
  }
  const int64_t start = given.integer("start"), delta = given.integer("delta"), sign = delta > 0 ? 1 : -1;
  const int64_t distance =
      checked_multiply(sign, checked_add(given.integer("limit"), checked_multiply(start, -1)));
  TensorId x =
      op.iota({ceil_div(std::max<int64_t>(distance, 0), checked_multiply(sign, delta))}, 0, DType::kInt64);
  if (delta != 1) x = op.apply("Mul", {x, op.integer(delta)});
  if (start != 0) x = op.apply("Add", {x, op.integer(start)});
  return {op.cast(x, dtype)};
}

Tensors stop_gradient(OpCall& op) {
  Attributes attributes = {{"shape", op.shape(op.inputs[0])}, {"detached", int64_t{1}}};
  if (op.attributes.has("refusal")) attributes.set("refusal", op.attributes.text("refusal"));
  return {op.node("Reshape", op.inputs, std::move(attributes))};
}

}  // namespace

OpDefinitions shape_ops() {
  return {
      {"Identity", 1, 1, {}, {}, [](OpCall& op) { return op.inputs; }},
      {"StopGradient", 1, 1, {}, {"refusal"}, stop_gradient},
      {"Trainable", 1, 1, {}, {}, [](OpCall& op) -> Tensors { return {op.identity(op.inputs[0])}; }},
      {"Reshape", 1, 1, {"shape"}, {"allowzero"}, reshape},
      {"Flatten", 1, 1, {}, {"axis"}, flatten},
      {"Squeeze", 1, 1, {"axes"}, {}, squeeze},
      {"Unsqueeze", 1, 1, {"axes"}, {}, unsqueeze},
      {"Transpose", 1, 1, {}, {"perm"}, transpose},
      {"Expand",
       1,
       1,
       {"shape"},
       {},
       [](OpCall& op) -> Tensors { return {op.expand(op.inputs[0], op.attributes.integers("shape"))}; }},
      {"Tile",
       1,
       1,
       {"repeats"},
       {},
       [](OpCall& op) -> Tensors { return {op.tile(op.inputs[0], op.attributes.integers("repeats"))}; }},
      {"Slice", 1, 1, {"starts", "ends", "axes", "steps"}, {}, slice},
      {"Split", 1, 1, {"split"}, {"axis", "num_outputs"}, split},
      {"Concat", 1, kAnyNumber, {}, {"axis"}, concat},
      {"Shape", 1, 1, {}, {"start", "end"}, shape_of},
      {"Size",
       1,
       1,
       {},
       {},
       [](OpCall& op) -> Tensors { return {op.integer(element_count(op.shape(op.inputs[0])))}; }},
      {"Constant", 0, 0, {}, {"value", "value_float", "value_floats", "value_int", "value_ints"}, constant},
      {"ConstantOfShape", 0, 0, {"input"}, {"shape", "value"}, constant_of_shape},
      {"Range", 0, 0, {"start", "limit", "delta"}, {}, range},
      {"Iota",
       0,
       0,
       {},
       {"shape", "axis", "dtype"},
       [](OpCall& op) -> Tensors {
         return {op.iota(op.attributes.integers("shape"), op.attributes.integer("axis", 0),
                         op.dtype_attribute("dtype", "int64"))};
       }},
  };
}

}  // namespace shardplan::frontend
