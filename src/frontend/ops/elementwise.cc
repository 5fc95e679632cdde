#include <cmath>
#include <numbers>

#include "frontend/ops/ops.h"

namespace shardplan::frontend {
namespace {

TensorId fold(OpCall& op, const std::string& function, const Tensors& operands) {
  TensorId result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) result = op.apply(function, {result, operands[i]});
  return result;
}

Tensors sum_of_inputs(OpCall& op) {
  return {op.with_room(op.inputs.size() > 2, [&](const Tensors& terms) { return fold(op, "Add", terms); })};
}

Tensors mean(OpCall& op) {
  const DType dtype = op.dtype(op.float_input());
  Tensors wide;
  for (const TensorId input : op.inputs) wide.push_back(op.widened(input));
  return {op.cast(op.apply("Div", fold(op, "Add", wide), static_cast<double>(wide.size())), dtype)};
}

Tensors mod(OpCall& op) {
  const bool like_c = op.attributes.flag("fmod");
  if (!like_c && is_float(op.dtype(op.inputs[0]))) fail("floats need the attribute fmod=1");
  return {op.apply(like_c ? "FMod" : "Mod", op.inputs)};
}

Tensors bit_shift(OpCall& op) {
  const std::string direction = op.attributes.text("direction");
  if (direction != "LEFT" && direction != "RIGHT")
    fail("direction must be LEFT or RIGHT, not '{}'", direction);
  return {op.apply(direction == "LEFT" ? "ShiftLeft" : "ShiftRight", op.inputs)};
}

Tensors is_inf(OpCall& op) {
  const bool negative = op.attributes.flag("detect_negative", true),
             positive = op.attributes.flag("detect_positive", true);
  if (negative && positive) return {op.apply("IsInf", op.inputs)};
  return {op.apply("Equal", op.float_input(), positive ? INFINITY : negative ? -INFINITY : NAN)};
}

Tensors clip(OpCall& op) {
  TensorId x = op.inputs[0];
  for (const auto& [index, name, function] :
       {std::tuple(1, "min", "ClipBelow"), std::tuple(2, "max", "ClipAbove")}) {
    if (op.attributes.has(name)) x = op.apply(function, x, op.attributes.real(name));
    if (op.has_input(index)) x = op.apply(function, {x, op.inputs[index]});
  }
  return {x};
}

// The input, with its negative elements replaced. So is 0, which has their slope in PyTorch.
Tensors where_negative(OpCall& op, TensorId replacement) {
  return {op.apply("Where", {op.apply("LessOrEqual", op.inputs[0], 0.0), replacement, op.inputs[0]})};
}

Tensors prelu(OpCall& op) {
  if (op.opset < 7)
    fail("its slope broadcast in another way before opset 7; convert the model to a later one");
  broadcast_strides(op.shape(op.inputs[1]), op.shape(op.inputs[0]));
  return where_negative(op, op.apply("Mul", op.inputs));
}

// alpha * (exp(x / width) - 1) where the input is negative.
Tensors exponential_unit(OpCall& op, double alpha, double width = 1) {
  // An exponential that overflowed would make the gradient NaN, even where it is not chosen. As the bound,
  // the input keeps its slope at 0.
  const TensorId wide = op.widened(op.float_input());
  const TensorId x = op.apply("Mul", op.apply("ClipAbove", {op.scalar(0, wide), wide}), 1 / width);
  const TensorId below = op.apply("Sub", op.apply("Exp", {x}), 1.0);
  return where_negative(op, op.cast(op.apply("Mul", below, alpha), op.dtype(op.inputs[0])));
}

Tensors elu(OpCall& op) { return exponential_unit(op, op.attributes.real("alpha", 1)); }

Tensors celu(OpCall& op) {
  const double alpha = op.attributes.real("alpha", 1);
  if (alpha == 0) fail("alpha cannot be 0");
  return exponential_unit(op, alpha, alpha);
}

Tensors selu(OpCall& op) {
  const TensorId unit = exponential_unit(op, op.attributes.real("alpha", 1.67326319F)).front();
  return {op.apply("Mul", unit, op.attributes.real("gamma", 1.05070102F))};
}

Tensors mish(OpCall& op) {
  return {op.apply("Mul", {op.inputs[0], op.apply("Tanh", {op.apply("Softplus", op.inputs)})})};
}

Tensors swish(OpCall& op) {
  const TensorId x = op.float_input();
  return {op.apply("Mul", {x, op.apply("Sigmoid", {op.apply("Mul", x, op.attributes.real("alpha", 1))})})};
}

Tensors thresholded_relu(OpCall& op) {
  const TensorId x = op.float_input();
  return {op.apply("Where", {op.apply("Greater", x, op.attributes.real("alpha", 1)), x, op.scalar(0, x)})};
}

Tensors shrink(OpCall& op) {
  const DType dtype = op.dtype(op.inputs[0]);
  const TensorId x = is_float(dtype) ? op.inputs[0] : op.cast(op.inputs[0], DType::kFloat64);
  const double limit = op.attributes.real("lambd", 0.5), bias = op.attributes.real("bias", 0);
  const TensorId above =
      op.apply("Where", {op.apply("Greater", x, limit), op.apply("Sub", x, bias), op.scalar(0, x)});
  return {op.cast(op.apply("Where", {op.apply("Less", x, -limit), op.apply("Add", x, bias), above}), dtype)};
}

// In inference it drops nothing.
Tensors dropout(OpCall& op) {
  if (op.attributes.flag("training_mode")) refuse_training_mode();
  const TensorId x = op.inputs[0];
  if (op.output_count < 2) return {x};
  return {
      x, op.expand(op.constant(Array::of(op.opset < 10 ? op.dtype(x) : DType::kBool, {}, {1})), op.shape(x))};
}

TensorId hard_sigmoid(OpCall& op, double slope, double offset) {
  const TensorId line = op.apply("Add", op.apply("Mul", op.float_input(), slope), offset);
  return op.apply("ClipBelow", op.apply("ClipAbove", line, 1.0), 0.0);
}

Tensors gelu(OpCall& op) {
  const std::string approximate = op.attributes.text("approximate", "none");
  if (approximate != "none" && approximate != "tanh")
    fail("approximate must be none or tanh, not '{}'", approximate);
  const TensorId x = op.widened(op.float_input());
  TensorId curve = kAbsent;
  if (approximate == "none") {
    curve = op.apply("Erf", {op.apply("Div", x, std::numbers::sqrt2)});
  } else {
    const TensorId cubic = op.apply("Add", {x, op.apply("Mul", op.apply("Pow", x, 3.0), 0.044715)});
    curve = op.apply("Tanh", {op.apply("Mul", cubic, std::sqrt(2 / std::numbers::pi))});
  }
  return {op.cast(op.apply("Mul", {op.apply("Mul", x, 0.5), op.apply("Add", curve, 1.0)}),
                  op.dtype(op.inputs[0]))};
}

}  // namespace

OpDefinitions elementwise_ops() {
  OpDefinitions ops = {
      {"Max", 1, kAnyNumber, {}, {}, [](OpCall& op) -> Tensors { return {fold(op, "Max", op.inputs)}; }},
      {"Min", 1, kAnyNumber, {}, {}, [](OpCall& op) -> Tensors { return {fold(op, "Min", op.inputs)}; }},
      {"Sum", 1, kAnyNumber, {}, {}, sum_of_inputs},
      {"Mean", 1, kAnyNumber, {}, {}, mean},
      {"Mod", 2, 2, {}, {"fmod"}, mod},
      {"BitShift", 2, 2, {}, {"direction"}, bit_shift},
      {"IsInf", 1, 1, {}, {"detect_negative", "detect_positive"}, is_inf},
      {"Clip", 1, 3, {}, {"min", "max"}, clip},
      {"Elu", 1, 1, {}, {"alpha"}, elu},
      {"Celu", 1, 1, {}, {"alpha"}, celu},
      {"Selu", 1, 1, {}, {"alpha", "gamma"}, selu},
      {"Mish", 1, 1, {}, {}, mish},
      {"Swish", 1, 1, {}, {"alpha"}, swish},
      {"ThresholdedRelu", 1, 1, {}, {"alpha"}, thresholded_relu},
      {"Shrink", 1, 1, {}, {"bias", "lambd"}, shrink},
      {"Dropout", 1, 2, {"training_mode"}, {"ratio", "seed"}, dropout},
      {"Gelu", 1, 1, {}, {"approximate"}, gelu},
      {"PRelu", 2, 2, {}, {}, prelu},
      {"LeakyRelu",
       1,
       1,
       {},
       {"alpha"},
       [](OpCall& op) {
         return where_negative(op, op.apply("Mul", op.float_input(), op.attributes.real("alpha", 0.01F)));
       }},
      {"HardSigmoid",
       1,
       1,
       {},
       {"alpha", "beta"},
       [](OpCall& op) -> Tensors {
         return {hard_sigmoid(op, op.attributes.real("alpha", 0.2F), op.attributes.real("beta", 0.5))};
       }},
      {"HardSwish",
       1,
       1,
       {},
       {},
       [](OpCall& op) -> Tensors {
         return {op.apply("Mul", {op.inputs[0], hard_sigmoid(op, 1.0 / 6, 0.5)})};
       }},
      {"Cast",
       1,
       1,
       {},
       {"to", "saturate", "round_mode"},
       [](OpCall& op) -> Tensors { return {op.cast(op.inputs[0], op.dtype_attribute("to"))}; }},
      {"CastLike",
       2,
       2,
       {},
       {"saturate", "round_mode"},
       [](OpCall& op) -> Tensors { return {op.cast(op.inputs[0], op.dtype(op.inputs[1]))}; }},
  };
  // Every other function of the kernels is an op as it stands.
  for (const std::string_view name : kernels::function_names()) {
    if (name == "FMod" || name.starts_with("Shift") || name.starts_with("Clip")) continue;
    const int arity = kernels::arity(*kernels::find_function(name));
    ops.push_back({name, arity, arity, {}, {}, [name](OpCall& op) -> Tensors {
                     return {op.apply(std::string(name), op.inputs)};
                   }});
  }
  return ops;
}

}  // namespace shardplan::frontend
