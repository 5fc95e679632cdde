// Normalisations, written out as means and element-wise arithmetic. 16-bit floats are computed as float32.
#include "frontend/ops/ops.h"

namespace shardplan::frontend {
namespace {

double epsilon(const OpCall& op) { return op.attributes.real("epsilon", 1e-5F); }

TensorId root_mean_square(OpCall& op, TensorId x, const Shape& axes) {
  return op.apply("Sqrt", {op.apply("Add", op.mean(op.apply("Mul", {x, x}), axes, true), epsilon(op))});
}

struct Standardized {
  TensorId value;  // In the dtype of the input.
  TensorId mean;
  TensorId deviation;
};

Standardized standardize(OpCall& op, TensorId input, const Shape& axes) {
  const TensorId x = op.widened(input);
  const TensorId mean = op.mean(x, axes, true);
  const TensorId centred = op.apply("Sub", {x, mean});
  const TensorId deviation = root_mean_square(op, centred, axes);
  return {op.cast(op.apply("Div", {centred, deviation}), op.dtype(input)), mean, deviation};
}

// Applies the inputs Scale and B, which broadcast to `x`.
TensorId scale_trailing(OpCall& op, TensorId x) {
  for (const size_t index : {1, 2}) {
    if (!op.has_input(index)) continue;
    broadcast_strides(op.shape(op.inputs[index]), op.shape(x));
    x = op.apply(index == 1 ? "Mul" : "Add", {x, op.inputs[index]});
  }
  return x;
}

TensorId scale_channels(OpCall& op, TensorId x, TensorId scale, TensorId bias) {
  op.frame.assign(op.inputs.size(), {1});
  op.frame[0] = count_up(0, op.rank(op.inputs[0]));
  const TensorId scaled = op.apply("Mul", {x, op.per_channel(scale, x)});
  return op.apply("Add", {scaled, op.per_channel(bias, x)});
}

Tensors layer_normalization(OpCall& op) {
  const TensorId x = op.float_input();
  const Standardized found = standardize(op, x, count_up(op.axis(-1), op.rank(x)));
  const DType stash = op.dtype_attribute("stash_type", "float32");
  Tensors outputs = {scale_trailing(op, found.value), kAbsent, kAbsent};
  if (op.output_count > 1) outputs[1] = op.cast(found.mean, stash);
  if (op.output_count > 2) outputs[2] = op.cast(op.apply("Reciprocal", {found.deviation}), stash);
  return outputs;
}

Tensors rms_normalization(OpCall& op) {
  const TensorId x = op.widened(op.float_input());
  const TensorId size = root_mean_square(op, x, count_up(op.axis(-1), op.rank(x)));
  return {scale_trailing(op, op.cast(op.apply("Div", {x, size}), op.dtype(op.inputs[1])))};
}

// The stored statistics fold into one scale and one bias for each channel.
Tensors batch_normalization(OpCall& op) {
  if (op.attributes.flag("training_mode") || op.output_count > 1) refuse_training_mode();
  if (!op.attributes.flag("spatial", true)) fail("spatial=0 is not supported");
  const TensorId x = op.float_input();
  const DType wide = op.dtype(x) == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  const auto input = [&](size_t index) {
    if (op.shape(op.inputs[index]) != op.shape(op.inputs[1]))
      fail("its scale, bias, mean and variance must have one shape");
    return op.cast(op.inputs[index], wide);
  };
  const TensorId scale =
      op.apply("Div", {input(1), op.apply("Sqrt", {op.apply("Add", input(4), epsilon(op))})});
  const TensorId bias = op.apply("Sub", {input(2), op.apply("Mul", {input(3), scale})});
  return {op.cast(scale_channels(op, op.widened(x), scale, bias), op.dtype(x))};
}

Tensors instance_normalization(OpCall& op) {
  const TensorId x = op.float_input();
  return {scale_channels(op, standardize(op, x, count_up(2, op.rank(x))).value, op.inputs[1], op.inputs[2])};
}

Tensors group_normalization(OpCall& op) {
  const Shape shape = op.shape(op.float_input());
  const int64_t groups = op.attributes.integer("num_groups");
  if (shape.size() < 2 || groups < 1 || shape[1] % groups != 0)
    fail("the channels of {} do not make {} equal groups", to_string(shape), groups);
  Shape grouped = shape;
  grouped[1] /= groups;
  grouped.insert(grouped.begin() + 1, groups);
  const TensorId y =
      standardize(op, op.reshape(op.inputs[0], grouped), count_up(2, std::ssize(grouped))).value;
  // Before opset 21, the channels of a group shared their scale and bias.
  if (op.opset < 21) return {op.reshape(scale_channels(op, y, op.inputs[1], op.inputs[2]), shape)};
  return {scale_channels(op, op.reshape(y, shape), op.inputs[1], op.inputs[2])};
}

Tensors lp_normalization(OpCall& op) {
  const int64_t p = op.attributes.integer("p", 2);
  if (p != 1 && p != 2) fail("p must be 1 or 2, not {}", p);
  const TensorId x = op.widened(op.float_input());
  const TensorId norm = op.invoke(p == 1 ? "ReduceL1" : "ReduceL2", {x}, {{"axes", Shape{op.axis(-1)}}});
  // A vector of zeros stays as it is.
  const TensorId divisor = op.apply("Where", {op.apply("Equal", norm, 0.0), op.scalar(1, x), norm});
  return {op.cast(op.apply("Div", {x, divisor}), op.dtype(op.inputs[0]))};
}

Tensors mean_variance_normalization(OpCall& op) {
  if (!op.attributes.has("axes")) op.attributes.set("axes", Shape{0, 2, 3});
  const TensorId x = op.widened(op.float_input());
  const Shape axes = op.axes("axes", op.rank(x));
  const TensorId centred = op.apply("Sub", {x, op.mean(x, axes, true)});
  // The Relu changes no value. It keeps the gradient of a constant channel finite.
  const TensorId variance = op.apply("Relu", {op.mean(op.apply("Mul", {centred, centred}), axes, true)});
  const TensorId deviation = op.apply("Add", op.apply("Sqrt", {variance}), 1e-9);
  return {op.cast(op.apply("Div", {centred, deviation}), op.dtype(op.inputs[0]))};
}

// An average pool, with the channels as one more dimension of space.
Tensors local_response_normalization(OpCall& op) {
  const TensorId x = op.widened(op.float_input());
  const int64_t size = op.attributes.integer("size");
  Shape stacked = op.shape(x);
  if (stacked.size() < 2 || size < 1) fail("it cannot take {} channels of {}", size, to_string(stacked));
  stacked.insert(stacked.begin() + 1, 1);
  Shape window(stacked.size() - 2, 1);
  window[0] = size;
  const TensorId means =
      op.invoke("AveragePool", {op.reshape(op.apply("Mul", {x, x}), stacked)},
                {{"kernel_shape", window}, {"auto_pad", "SAME_UPPER"}, {"count_include_pad", int64_t{1}}});
  const TensorId scaled = op.apply("Mul", op.reshape(means, op.shape(x)), op.attributes.real("alpha", 1e-4F));
  const TensorId divisor = op.apply("Pow", op.apply("Add", scaled, op.attributes.real("bias", 1)),
                                    op.attributes.real("beta", 0.75));
  return {op.cast(op.apply("Div", {x, divisor}), op.dtype(op.inputs[0]))};
}

}  // namespace

OpDefinitions normalization_ops() {
  return {
      {"LayerNormalization", 2, 3, {}, {"axis", "epsilon", "stash_type"}, layer_normalization},
      {"RMSNormalization", 2, 2, {}, {"axis", "epsilon", "stash_type"}, rms_normalization},
      {"BatchNormalization",
       5,
       5,
       {},
       {"epsilon", "momentum", "spatial", "training_mode"},
       batch_normalization},
      {"InstanceNormalization", 3, 3, {}, {"epsilon"}, instance_normalization},
      {"GroupNormalization", 3, 3, {}, {"epsilon", "num_groups", "stash_type"}, group_normalization},
      {"LpNormalization", 1, 1, {}, {"axis", "p"}, lp_normalization},
      {"MeanVarianceNormalization", 1, 1, {}, {"axes"}, mean_variance_normalization},
      {"LRN", 1, 1, {}, {"alpha", "beta", "bias", "size"}, local_response_normalization},
  };
}

}  // namespace shardplan::frontend
