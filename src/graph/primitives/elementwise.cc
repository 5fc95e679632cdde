// Primitives whose output element depends only on its own index.
#include "graph/primitives/elementwise.h"

#include <algorithm>
#include <cmath>

#include "graph/backward.h"
#include "graph/primitives/all.h"
#include "kernels/derivative.h"

namespace shardplan::primitives {
namespace {

const kernels::Function& function_of(const NodeView& view) {
  const std::string name = view.attributes().text("function");
  const kernels::Function* function = kernels::find_function(name);
  if (function == nullptr) fail("unknown function '{}'", name);
  return *function;
}

// Addends can be far larger than their sum, so scaling them up could overflow where the sum would not, and
// infinities of both signs make NaN. Integers wrap, which is harmless.
bool is_safe_scale(const Array* constant, bool divides) {
  if (constant == nullptr) return false;
  if (!is_float(constant->dtype())) return !divides;
  return std::ranges::all_of(constant->to_doubles(), [&](double x) {
    const double factor = std::abs(divides ? 1 / x : x);
    return factor > 0 && factor <= 1;
  });
}

std::vector<Signature> apply_signature(const NodeView& view) {
  const kernels::Function& function = function_of(view);
  if (std::ssize(view.node.inputs) != kernels::arity(function)) {
    fail("it takes {} inputs, not {}", kernels::arity(function), view.node.inputs.size());
  }
  std::vector<DType> dtypes;
  std::vector<const Array*> constants;
  for (const TensorId input : view.node.inputs) {
    const Tensor& tensor = view.graph[input];
    dtypes.push_back(tensor.dtype());
    constants.push_back(tensor.role == Role::kConstant ? tensor.value.get() : nullptr);
  }
  Signature signature = broadcasting(view, kernels::result_dtype(function, dtypes));
  std::vector<int> linear = linear_operands(view.attributes().text("function"), dtypes[0], constants);
  if (!linear.empty()) signature.linear_groups = {std::move(linear)};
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

// Turns the rules for one Apply into nodes.
class NodeEmitter : public kernels::Emitter {
 public:
  NodeEmitter(Graph& graph, TensorId result) : backward_(graph), shape_(graph[result].shape) {}

  int apply(const std::string& function, const Tensors& arguments) override {
    // The rules for two arguments often start alike.
    const auto [found, is_new] = made_.try_emplace({function, arguments});
    if (is_new) found->second = backward_.apply(function, arguments);
    return found->second;
  }
  int constant(double value, DType dtype) override { return backward_.number(value, dtype); }
  int cast(int value, DType to) override { return backward_.cast(value, to); }
  DType dtype(int value) const override { return backward_.dtype(value); }

  std::optional<double> known(int value) const override {
    const Tensor& tensor = backward_.graph[value];
    if (tensor.role != Role::kConstant || !tensor.value || !tensor.shape.empty()) return std::nullopt;
    return tensor.value->to_doubles()[0];
  }

  int sum_to(int value, int argument) override {
    const Shape target = backward_.shape(argument);
    Shape own = backward_.shape(value), axes;
    // Where the value is itself repeated, its sum is a multiple.
    int64_t copies = 1;
    for (int64_t back = std::ssize(shape_); back > 0; --back) {
      const int64_t extent = shape_.end()[-back], dim = std::ssize(own) - back;
      if (extent == 1 || (back <= std::ssize(target) && target.end()[-back] != 1)) continue;
      if (dim < 0 || own[dim] == 1) {
        copies *= extent;
      } else {
        axes.push_back(dim);
        own[dim] = 1;
      }
    }
    const int64_t extra = std::max<int64_t>(0, std::ssize(own) - std::ssize(target));
    own.erase(own.begin(), own.begin() + extra);
    const TensorId sum = backward_.reshape(
        backward_.reduce(Merge::kSum, value, axes, !axes.empty() && axes.back() >= extra), own);
    if (copies == 1) return sum;
    const TensorId wide = backward_.widened(sum);
    return cast(apply("Mul", {wide, constant(static_cast<double>(copies), dtype(wide))}), dtype(sum));
  }

 private:
  Backward backward_;
  Shape shape_;
  std::map<std::pair<std::string, Tensors>, TensorId> made_;
};

Tensors apply_gradient(const Pullback& pullback) {
  const Node& node = pullback.node;
  NodeEmitter emitter(pullback.graph, node.outputs[0]);
  Tensors gradients(node.inputs.size(), -1);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!pullback.wanted[i]) continue;
    gradients[i] = kernels::pull_back(emitter, node.attributes.text("function"), node.inputs, i,
                                      node.outputs[0], pullback.gradients[0]);
  }
  return gradients;
}

Tensors cast_gradient(const Pullback& pullback) {
  Backward backward(pullback.graph);
  return {backward.cast(pullback.gradients[0], backward.dtype(pullback.node.inputs[0]))};
}

}  // namespace

Signature broadcasting(const NodeView& view, DType result) {
  std::vector<Shape> shapes;
  shapes.reserve(view.node.inputs.size());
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

std::vector<int> linear_operands(std::string_view function, DType dtype,
                                 std::span<const Array* const> constants) {
  // Two addends in float16 overflow too easily.
  if ((function == "Add" || function == "Sub") && dtype != DType::kFloat16) return {0, 1};
  if (function == "Neg") return {0};
  if ((function == "Mul" || function == "Div") && is_safe_scale(constants[1], function == "Div")) return {0};
  if (function == "Mul" && is_safe_scale(constants[0], false)) return {1};
  return {};
}

const Primitive kApply = {
    .name = "Apply",
    .max_inputs = 3,
    .signatures = apply_signature,
    .kernel = [](const Call& call) { kernels::apply(function_of(call), call.in, *call.out[0]); },
    .gradient = apply_gradient};

const Primitive kCast = {.name = "Cast",
                         .signatures = cast_signature,
                         .kernel = [](const Call& call) { kernels::cast(*call.in[0], *call.out[0]); },
                         .gradient = cast_gradient};

const Primitive kIota = {
    .name = "Iota", .min_inputs = 0, .max_inputs = 0, .signatures = iota_signature, .kernel = iota_kernel};

}  // namespace shardplan::primitives
