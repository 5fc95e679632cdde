// Convolution and pooling. ONNX's many ways to pad all come down to a first window and a number of them.
#include <algorithm>

#include "frontend/ops/ops.h"

namespace shardplan::frontend {
namespace {

// Each list has an entry for each spatial dimension.
struct Geometry {
  Shape input;
  Shape taps;
  Shape strides;
  Shape dilations;
  Shape before;
  Shape after;
  Shape output;

  int64_t reach(size_t axis) const { return checked_multiply(taps[axis] - 1, dilations[axis]) + 1; }
  Attributes with(Attributes more) const {
    more.set("taps", taps);
    more.set("strides", strides);
    more.set("dilations", dilations);
    more.set("pads", before);
    more.set("extents", output);
    return more;
  }
};

Shape space_of(const OpCall& op, TensorId x) {
  const Shape shape = op.shape(x);
  if (shape.size() < 3) fail("{} needs two leading dimensions and at least one of space", to_string(shape));
  return {shape.begin() + 2, shape.end()};
}

// The attribute, or else `count` times its least value.
Shape list_of(const OpCall& op, std::string_view name, size_t count, int64_t least) {
  Shape list = op.attributes.has(name) ? op.attributes.integers(name) : Shape(count, least);
  if (list.size() != count || std::ranges::min(list) < least || std::ranges::max(list) > INT_MAX)
    fail("{} {} must be {} numbers from {} to {}", name, to_string(list), count, least, INT_MAX);
  return list;
}

std::string auto_pad(const OpCall& op) {
  return op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

// As the attributes have it, before any automatic padding.
Geometry written_geometry(OpCall& op) {
  const Shape input = space_of(op, op.inputs[0]);
  const size_t rank = input.size();
  if (!op.attributes.has("kernel_shape")) {
    if (!op.has_input(1)) fail("attribute 'kernel_shape' is missing");
    op.attributes.set("kernel_shape", space_of(op, op.inputs[1]));
  }
  const Shape pads = list_of(op, "pads", 2 * rank, 0);
  if (auto_pad(op) != "NOTSET" && std::ranges::max(pads) > 0) fail("it cannot have both pads and auto_pad");
  return {input,
          list_of(op, "kernel_shape", rank, 1),
          list_of(op, "strides", rank, 1),
          list_of(op, "dilations", rank, 1),
          {pads.begin(), pads.begin() + std::ssize(input)},
          {pads.begin() + std::ssize(input), pads.end()}};
}

Geometry sliding_geometry(OpCall& op) {
  Geometry g = written_geometry(op);
  const std::string padding = auto_pad(op);
  for (size_t axis = 0; axis < g.input.size(); ++axis) {
    const int64_t extent = g.input[axis], stride = g.strides[axis];
    if (padding.starts_with("SAME")) {
      const int64_t total =
          std::max<int64_t>(0, (ceil_div(extent, stride) - 1) * stride + g.reach(axis) - extent);
      g.before[axis] = padding == "SAME_UPPER" ? total / 2 : total - total / 2;
      g.after[axis] = total - g.before[axis];
    }
    const bool rounds_up = op.attributes.flag("ceil_mode") && padding == "NOTSET";
    const int64_t room =
        extent + g.before[axis] + g.after[axis] - g.reach(axis) + (rounds_up ? stride - 1 : 0);
    if (room < 0) fail("a window of {} does not fit in {}", to_string(g.taps), to_string(g.input));
    // Rounding up adds no window that starts past the input.
    const int64_t last = room / stride;
    g.output.push_back(rounds_up && last * stride >= extent + g.before[axis] ? last : last + 1);
  }
  return g;
}

Geometry transposed_geometry(OpCall& op) {
  Geometry g = written_geometry(op);
  const std::string padding = auto_pad(op);
  const size_t rank = g.input.size();
  const Shape extra = list_of(op, "output_padding", rank, 0);
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t spread = checked_multiply(g.input[axis], g.strides[axis]);
    const int64_t full = checked_add(spread, g.reach(axis) + extra[axis] - g.strides[axis]);
    if (op.attributes.has("output_shape") || padding.starts_with("SAME")) {
      g.output.push_back(op.attributes.has("output_shape") ? list_of(op, "output_shape", rank, 0)[axis]
                                                           : spread);
      const int64_t total = std::max<int64_t>(0, full - g.output[axis]);
      g.before[axis] = padding == "SAME_UPPER" ? total / 2 : total - total / 2;
    } else {
      g.output.push_back(full - g.before[axis] - g.after[axis]);
    }
  }
  return g;
}

// MindSpore's device matrix has the input's dimensions, and then the output channels.
void frame_convolution(OpCall& op, bool transposed, int64_t groups) {
  const auto rank = static_cast<int64_t>(op.rank(op.inputs[0]));
  op.frame = {count_up(0, rank), count_up(rank, 2 * rank), {groups > 1 ? 1 : rank + (transposed ? 1 : 0)}};
  op.frame[1][transposed || groups > 1 ? 0 : 1] = 1;
}

Tensors convolution(OpCall& op, bool transposed) {
  const Geometry g = transposed ? transposed_geometry(op) : sliding_geometry(op);
  const int64_t groups = op.attributes.integer("group", 1);
  frame_convolution(op, transposed, groups);
  const TensorId y = op.node("Convolve", {op.inputs[0], op.inputs[1]},
                             g.with({{"group", groups}, {"transposed", int64_t{transposed}}}));
  return {op.has_input(2) ? op.apply("Add", {y, op.per_channel(op.inputs[2], y)}) : y};
}

TensorId pool(OpCall& op, Merge merge, TensorId x, const Geometry& g) {
  return op.node("Pool", {x}, g.with({{"merge", std::string(name_of(merge))}}));
}

// What one tap of each window reads, with `outside` beyond the edges.
TensorId tap_of(OpCall& op, TensorId x, const Geometry& g, int64_t tap, double outside) {
  for (int axis = static_cast<int>(g.taps.size()) - 1; axis >= 0; tap /= g.taps[axis--]) {
    const int64_t start = tap % g.taps[axis] * g.dilations[axis] - g.before[axis];
    const int64_t end = start + (g.output[axis] - 1) * g.strides[axis] + 1;
    x = op.pad(x, axis + 2, std::max<int64_t>(0, -start), std::max<int64_t>(0, end - g.input[axis]),
               op.scalar(outside, x));
    x = op.slice(x, axis + 2, std::max<int64_t>(0, start), g.output[axis], g.strides[axis]);
  }
  return x;
}

// The flat index of the first element of each window that equals its maximum.
TensorId places_of_maxima(OpCall& op, TensorId maxima, const Geometry& g) {
  constexpr int64_t kMostTaps = 1024;
  const int64_t taps = element_count(g.taps);
  if (taps > kMostTaps)
    fail("Indices are supported for windows of up to {} elements, not {}", kMostTaps, taps);
  const TensorId x = op.inputs[0];
  Labels stored = count_up(0, op.rank(x));
  Shape shape = op.shape(x);
  if (op.attributes.flag("storage_order")) {
    std::reverse(stored.begin() + 2, stored.end());
    std::reverse(shape.begin() + 2, shape.end());
  }
  const TensorId places =
      op.einsum({op.reshape(op.iota({element_count(shape)}, 0), shape)}, {stored}, count_up(0, op.rank(x)));
  TensorId found = op.scalar(-1, places);
  for (int64_t tap = taps - 1; tap >= 0; --tap) {
    const TensorId place = tap_of(op, places, g, tap, -1), value = tap_of(op, x, g, tap, 0);
    TensorId wins = op.apply("Equal", {value, maxima});
    if (is_float(op.dtype(x))) wins = op.apply("Or", {wins, op.apply("IsNaN", {value})});
    found =
        op.apply("Where", {op.apply("And", {wins, op.apply("GreaterOrEqual", place, 0.0)}), place, found});
  }
  return found;
}

Tensors max_pool(OpCall& op) {
  const Geometry g = sliding_geometry(op);
  const TensorId y = pool(op, Merge::kMax, op.inputs[0], g);
  return {y, op.output_count > 1 ? places_of_maxima(op, y, g) : kAbsent};
}

// How many taps of each window count towards its average.
TensorId taps_counted(OpCall& op, TensorId like, Geometry g) {
  bool all = true;
  for (size_t axis = 0; axis < g.input.size(); ++axis) {
    if (op.attributes.flag("count_include_pad"))
      g.input[axis] += std::exchange(g.before[axis], 0) + g.after[axis];
    all =
        all && g.before[axis] == 0 && (g.output[axis] - 1) * g.strides[axis] + g.reach(axis) <= g.input[axis];
  }
  if (all) return op.scalar(static_cast<double>(element_count(g.taps)), like);
  g.input.insert(g.input.begin(), {1, 1});
  return pool(op, Merge::kSum, op.expand(op.scalar(1, like), g.input), g);
}

Tensors average_pool(OpCall& op) {
  const Geometry g = sliding_geometry(op);
  const TensorId sums = pool(op, Merge::kSum, op.widened(op.float_input()), g);
  return {op.cast(op.apply("Div", {sums, taps_counted(op, sums, g)}), op.dtype(op.inputs[0]))};
}

Shape spatial_axes(const OpCall& op) { return count_up(2, 2 + std::ssize(space_of(op, op.inputs[0]))); }

Tensors lp_pool(OpCall& op, bool global) {
  const double p = op.attributes.real("p", 2);
  if (!(p > 0)) fail("p must be positive, not {}", p);
  const TensorId powers = op.apply("Pow", op.apply("Abs", {op.widened(op.float_input())}), p);
  const TensorId sums = global ? op.reduce(Merge::kSum, powers, spatial_axes(op), true)
                               : pool(op, Merge::kSum, powers, sliding_geometry(op));
  // The Relu changes no value. It gives a window of zeros the gradient 0 rather than NaN.
  return {op.cast(op.apply("Pow", op.apply("Relu", {sums}), 1 / p), op.dtype(op.inputs[0]))};
}

Tensors global_max_pool(OpCall& op) { return {op.reduce(Merge::kMax, op.inputs[0], spatial_axes(op), true)}; }

Tensors global_average_pool(OpCall& op) { return {op.mean(op.float_input(), spatial_axes(op), true)}; }

std::vector<std::string_view> window_and(std::vector<std::string_view> names) {
  names.insert(names.end(), {"auto_pad", "dilations", "kernel_shape", "pads", "strides"});
  return names;
}

}  // namespace

OpDefinitions window_ops() {
  return {
      {"Conv", 2, 3, {}, window_and({"group"}), [](OpCall& op) { return convolution(op, false); }},
      {"ConvTranspose",
       2,
       3,
       {},
       window_and({"group", "output_padding", "output_shape"}),
       [](OpCall& op) { return convolution(op, true); }},
      {"MaxPool", 1, 1, {}, window_and({"ceil_mode", "storage_order"}), max_pool},
      {"AveragePool", 1, 1, {}, window_and({"ceil_mode", "count_include_pad"}), average_pool},
      {"LpPool", 1, 1, {}, window_and({"ceil_mode", "p"}), [](OpCall& op) { return lp_pool(op, false); }},
      {"GlobalMaxPool", 1, 1, {}, {}, global_max_pool},
      {"GlobalAveragePool", 1, 1, {}, {}, global_average_pool},
      {"GlobalLpPool", 1, 1, {}, {"p"}, [](OpCall& op) { return lp_pool(op, true); }},
  };
}

}  // namespace shardplan::frontend
