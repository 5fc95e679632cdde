// Primitives whose output element depends only on its own index.
#include <algorithm>
#include <cmath>

#include "graph/primitives/all.h"

namespace shardplan::primitives {
namespace {

const kernels::Function& function_of(const NodeView& view) {
  const std::string name = view.attributes().text("function");
  const kernels::Function* function = kernels::find_function(name);
  if (function == nullptr) fail("unknown function '{}'", name);
  return *function;
}

Signature broadcasting(const NodeView& view, DType result) {
  std::vector<Shape> shapes;
  for (const TensorId input : view.node.inputs) shapes.push_back(view.graph[input].shape);
  const Shape shape = broadcast(shapes);
  Signature signature;
  const Signature::Operand all = signature.add_factors(shape);
  for (const Shape& own : shapes) {
    Signature::Operand& operand = signature.inputs.emplace_back(all.end() - std::ssize(own), all.end());
    for (size_t back = 0; back < own.size(); ++back) {
      if (own.rbegin()[back] != shape.rbegin()[back]) operand.rbegin()[back].clear();
    }
  }
  signature.add_output(all, {result});
  return signature;
}

// Addends can be far larger than their sum, so scaling them up could overflow where the sum would not, and
// infinities of both signs make NaN. Integers wrap, which is harmless.
bool is_safe_scale(const Tensor& tensor, bool divides) {
  if (tensor.role != Role::kConstant || !tensor.value) return false;
  if (!is_float(tensor.dtype())) return !divides;
  return std::ranges::all_of(tensor.value->to_doubles(), [&](double x) {
    const double factor = std::abs(divides ? 1 / x : x);
    return factor > 0 && factor <= 1;
  });
}

std::vector<std::vector<int>> linear_groups(const NodeView& view) {
  const std::string name = view.attributes().text("function");
  // Two addends in float16 overflow too easily.
  if ((name == "Add" || name == "Sub") && view.input(0).dtype() != DType::kFloat16) return {{0, 1}};
  if (name == "Neg") return {{0}};
  if ((name == "Mul" || name == "Div") && is_safe_scale(view.input(1), name == "Div")) return {{0}};
  if (name == "Mul" && is_safe_scale(view.input(0), false)) return {{1}};
  return {};
}

std::vector<Signature> apply_signature(const NodeView& view) {
  const kernels::Function& function = function_of(view);
  if (std::ssize(view.node.inputs) != kernels::arity(function)) {
    fail("it takes {} inputs, not {}", kernels::arity(function), view.node.inputs.size());
  }
  std::vector<DType> dtypes;
  for (const TensorId input : view.node.inputs) dtypes.push_back(view.graph[input].dtype());
  Signature signature = broadcasting(view, kernels::result_dtype(function, dtypes));
  signature.linear_groups = linear_groups(view);
  return {signature};
}

std::vector<Signature> cast_signature(const NodeView& view) {
  return {broadcasting(view, parse_dtype(view.attributes().text("dtype")))};
}

std::vector<Signature> iota_signature(const NodeView& view) {
  const Shape shape = view.attributes().integers("shape");
  element_count(shape);
  const int axis = normalize_axis(view.attributes().integer("axis"), shape.size());
  const DType dtype = parse_dtype(view.attributes().text("dtype"));
  if (dtype == DType::kBool) fail("it cannot count in bool");
  if (is_integer(dtype)) require_room_for_indices(dtype, shape[axis]);
  Signature signature;
  signature.add_output(signature.add_factors(shape), {dtype});
  signature.factors[axis].contiguous = true;
  return {signature};
}

void iota_kernel(const Call& call) {
  const int axis = normalize_axis(call.attributes().integer("axis"), call.out[0]->shape().size());
  kernels::iota(axis, call.sharding.outputs[0].dims()[axis].range(call.position).begin, *call.out[0]);
}

}  // namespace

const Primitive kApply = {
    .name = "Apply", .max_inputs = 3, .signatures = apply_signature, .kernel = [](const Call& call) {
      kernels::apply(function_of(call), call.in, *call.out[0]);
    }};

const Primitive kCast = {.name = "Cast", .signatures = cast_signature, .kernel = [](const Call& call) {
                           kernels::cast(*call.in[0], *call.out[0]);
                         }};

const Primitive kIota = {
    .name = "Iota", .min_inputs = 0, .max_inputs = 0, .signatures = iota_signature, .kernel = iota_kernel};

}  // namespace shardplan::primitives
