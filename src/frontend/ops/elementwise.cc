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
  for (const auto& [index, name, function] : {std::tuple(1, "min", "Max"), std::tuple(2, "max", "Min")}) {
    if (op.attributes.has(name)) x = op.apply(function, x, op.attributes.real(name));
    if (op.has_input(index)) x = op.apply(function, {x, op.inputs[index]});
  }
  return {x};
}

// The input, with its negative elements replaced.
Tensors where_negative(OpCall& op, TensorId replacement) {
  return {op.apply("Where", {op.apply("Less", op.inputs[0], 0.0), replacement, op.inputs[0]})};
}

Tensors prelu(OpCall& op) {
  if (op.opset < 7)
    fail("its slope broadcast in another way before opset 7; convert the model to a later one");
  broadcast_strides(op.shape(op.inputs[1]), op.shape(op.inputs[0]));
  return where_negative(op, op.apply("Mul", op.inputs));
}

Tensors elu(OpCall& op) {
  const TensorId below = op.apply("Sub", op.apply("Exp", {op.widened(op.float_input())}), 1.0);
  return where_negative(
      op, op.cast(op.apply("Mul", below, op.attributes.real("alpha", 1)), op.dtype(op.inputs[0])));
}

TensorId hard_sigmoid(OpCall& op, double slope, double offset) {
  const TensorId line = op.apply("Add", op.apply("Mul", op.float_input(), slope), offset);
  return op.apply("Max", op.apply("Min", line, 1.0), 0.0);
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
      {"Sum", 1, kAnyNumber, {}, {}, [](OpCall& op) -> Tensors { return {fold(op, "Add", op.inputs)}; }},
      {"Mean", 1, kAnyNumber, {}, {}, mean},
      {"Mod", 2, 2, {}, {"fmod"}, mod},
      {"BitShift", 2, 2, {}, {"direction"}, bit_shift},
      {"IsInf", 1, 1, {}, {"detect_negative", "detect_positive"}, is_inf},
      {"Clip", 1, 3, {}, {"min", "max"}, clip},
      {"Elu", 1, 1, {}, {"alpha"}, elu},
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
       {"to", "saturate"},
       [](OpCall& op) -> Tensors { return {op.cast(op.inputs[0], op.dtype_attribute("to"))}; }},
      {"CastLike",
       2,
       2,
       {},
       {"saturate"},
       [](OpCall& op) -> Tensors { return {op.cast(op.inputs[0], op.dtype(op.inputs[1]))}; }},
  };
  // Every other function of the kernels is an op as it stands.
  for (const std::string_view name : kernels::function_names()) {
    if (name == "FMod" || name.starts_with("Shift")) continue;
    const int arity = kernels::arity(*kernels::find_function(name));
    ops.push_back({name, arity, arity, {}, {}, [name](OpCall& op) -> Tensors {
                     return {op.apply(std::string(name), op.inputs)};
                   }});
  }
  return ops;
}

}  // namespace shardplan::frontend
