#include "frontend/ops/ops.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "shardplan/frontend/frontend.h"

namespace shardplan {
namespace frontend {
namespace {

const std::map<std::string_view, OpDefinition>& table() {
  static const auto by_name = [] {
    std::map<std::string_view, OpDefinition> all;
    for (const auto family :
         {elementwise_ops, shape_ops, reduction_ops, indexing_ops, product_ops, window_ops, normalization_ops,
          image_ops, resize_ops, mask_ops, attention_ops, recurrent_ops}) {
      for (OpDefinition& op : family()) all.try_emplace(op.name, std::move(op));
    }
    return all;
  }();
  return by_name;
}

}  // namespace

const OpDefinition* find_op(std::string_view name) {
  const auto found = table().find(name);
  return found == table().end() ? nullptr : &found->second;
}

DType dtype_from_onnx(int64_t number) {
  static const std::map<int64_t, DType> known = {
      {1, DType::kFloat32},  {2, DType::kUInt8},    {3, DType::kInt8},    {4, DType::kUInt16},
      {5, DType::kInt16},    {6, DType::kInt32},    {7, DType::kInt64},   {9, DType::kBool},
      {10, DType::kFloat16}, {11, DType::kFloat64}, {12, DType::kUInt32}, {13, DType::kUInt64},
      {16, DType::kBFloat16}};
  const auto found = known.find(number);
  if (found == known.end()) {
    fail("ONNX data type {} is not supported: strings, complex numbers and types under 16-bit float are not",
         number);
  }
  return found->second;
}

void refuse_training_mode() { fail("training mode is not supported; export the model in evaluation mode"); }

Shape OpCall::axes(std::string_view name, size_t of_rank) const {
  Shape dims;
  for (const int64_t axis : attributes.integers(name)) {
    const int dim = normalize_axis(axis, of_rank);
    if (std::ranges::count(dims, dim) > 0) fail("'{}' names dimension {} twice", name, dim);
    dims.push_back(dim);
  }
  return dims;
}

DType OpCall::dtype_attribute(std::string_view name, const char* fallback) const {
  const auto found = attributes.all().find(name);
  if (found != attributes.all().end() && std::holds_alternative<int64_t>(found->second)) {
    return dtype_from_onnx(attributes.integer(name));
  }
  return parse_dtype(attributes.text(name, fallback));
}

std::string OpCall::choice(std::string_view name, const std::vector<std::string_view>& choices) const {
  std::string chosen = attributes.has(name) ? attributes.text(name) : std::string(choices.front());
  if (std::ranges::count(choices, chosen) == 0)
    fail("{} must be one of {}, not '{}'", name, fmt::join(choices, ", "), chosen);
  return chosen;
}

std::vector<double> OpCall::reals(std::string_view name) const {
  const auto found = attributes.all().find(name);
  if (found == attributes.all().end()) return {};
  if (const auto* list = std::get_if<Shape>(&found->second)) return {list->begin(), list->end()};
  return attributes.array(name)->to_doubles();
}

TensorId OpCall::invoke(std::string_view type, Tensors operands, Attributes settings) {
  OpCall call{Builder(graph), std::move(operands), std::move(settings)};
  return find_op(type)->build(call).front();
}

TensorId OpCall::with_room(bool may_overflow, const std::function<TensorId(const Tensors&)>& build) {
  const auto is_narrow = [&](TensorId x) { return x == kAbsent || dtype(x) == DType::kFloat16; };
  if (!may_overflow || !std::ranges::all_of(inputs, is_narrow)) return build(inputs);
  Tensors wide;
  for (const TensorId x : inputs) wide.push_back(x == kAbsent ? x : widened(x));
  return cast(build(wide), DType::kFloat16);
}

TensorId OpCall::float_input() const {
  if (!is_float(dtype(inputs[0]))) fail("it needs floats, not {}", name_of(dtype(inputs[0])));
  return inputs[0];
}

}  // namespace frontend

std::vector<std::string_view> op_names() {
  std::vector<std::string_view> names;
  for (const auto& entry : frontend::table()) names.push_back(entry.first);
  return names;
}

}  // namespace shardplan
