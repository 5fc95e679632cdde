// Convolution and pooling, over tensors of shape [batch, channels, space...].
//
// For each spatial dimension, "taps", "strides" and "dilations" describe the window, "pads" says how far
// before the edge the first one starts, and "extents" is the size of the output. If "transposed", the
// input's positions are windows on the output instead, which is how gradients flow back.
//
// ConvolveGradient and PoolGradient take the attributes of a node that is not transposed, its first input and
// its output's gradient. They give the gradient of the weights, and that of the input of a max or min.
#include <algorithm>

#include "graph/primitives/all.h"
#include "graph/primitives/halo.h"

namespace shardplan::primitives {
namespace {

using Operand = Signature::Operand;

Shape spatial_list(const NodeView& view, std::string_view name, int64_t least) {
  Shape list = view.attributes().integers(name);
  if (list.empty() || list.size() + 2 != view.input(0).shape.size()) {
    fail("{} {} do not suit the spatial dimensions of {}", name, to_string(list),
         to_string(view.input(0).shape));
  }
  if (std::ranges::min(list) < least || std::ranges::max(list) > INT_MAX)
    fail("{} {} must lie between {} and {}", name, to_string(list), least, INT_MAX);
  return list;
}

std::vector<kernels::Sweep> sweeps_of(const NodeView& view) {
  const Shape taps = spatial_list(view, "taps", 1), strides = spatial_list(view, "strides", 1),
              dilations = spatial_list(view, "dilations", 1), pads = spatial_list(view, "pads", -INT_MAX);
  std::vector<kernels::Sweep> sweeps;
  sweeps.reserve(taps.size());
  for (size_t axis = 0; axis < taps.size(); ++axis)
    sweeps.push_back({taps[axis], strides[axis], dilations[axis], -pads[axis]});
  return sweeps;
}

bool is_transposed(const NodeView& view) { return view.attributes().flag("transposed"); }

// That of the convolution or pooling, which for a gradient is an input.
const TensorLayout& output_layout(const NodeView& view, const Sharding& sharding) {
  return view.node.primitive == &kConvolveGradient ? sharding.inputs[1] : sharding.outputs[0];
}

Halo halo_of(const NodeView& view, const Sharding& sharding) {
  return {sharding.inputs[0], output_layout(view, sharding), sweeps_of(view), is_transposed(view)};
}

// Everything but the channels.
Signature sliding(const NodeView& view) {
  const Shape& shape = view.input(0).shape;
  const Shape extents = spatial_list(view, "extents", 0);
  const std::vector<kernels::Sweep> sweeps = sweeps_of(view);
  element_count(view.attributes().integers("taps"));
  Signature signature;
  Operand input = {{signature.add_factor(shape[0])}, {}}, output = input;
  for (int axis = 0; axis < std::ssize(sweeps); ++axis) {
    if (shape[axis + 2] > INT_MAX) fail("a spatial dimension cannot be longer than {}", INT_MAX);
    input.push_back({signature.add_offset_factor(shape[axis + 2], axis)});
    output.push_back({signature.add_offset_factor(extents[axis], axis)});
  }
  signature.inputs = {input};
  signature.add_output(output, view.input(0).element);
  return signature;
}

Signature convolving(const NodeView& view, const Shape& weights) {
  const Tensor& input = view.input(0);
  require_numbers(input);
  require_same_dtype(input, view.input(1));
  Signature signature = sliding(view);
  const Shape taps = view.attributes().integers("taps");
  const int64_t groups = view.attributes().integer("group");
  const bool transposed = is_transposed(view);
  if (groups < 1 || weights.size() != input.shape.size() ||
      !std::equal(taps.begin(), taps.end(), weights.begin() + 2) || weights[0] % groups != 0 ||
      input.shape[1] != (transposed ? weights[0] : checked_multiply(groups, weights[1]))) {
    fail("weights {} do not suit the input {} with group={} and a kernel of {}", to_string(weights),
         to_string(input.shape), groups, to_string(taps));
  }

  const int64_t major = weights[0] / groups, minor = weights[1];
  const int group = signature.add_factor(groups);
  const int in = signature.add_factor(transposed ? major : minor, FactorKind::kReduced);
  const int out = signature.add_factor(transposed ? minor : major);
  const auto dim = [&](std::vector<int> factors) {
    std::erase_if(factors, [&](int factor) { return signature.factors[factor].size == 1; });
    return factors;
  };
  signature.inputs[0][1] = dim({group, in});
  signature.outputs[0][1] = dim({group, out});
  Operand filters = {dim({group, transposed ? in : out}), dim({transposed ? out : in})};
  std::ranges::copy(signature.add_factors(taps, FactorKind::kWhole), std::back_inserter(filters));
  signature.inputs.push_back(filters);
  return signature;
}

std::vector<Signature> convolve_signature(const NodeView& view) {
  return {convolving(view, view.input(1).shape)};
}

// Checks the second input against the output of the node whose gradient this is.
void require_gradient_of(const NodeView& view, const Signature& forward) {
  if (!is_float(view.input(0).dtype())) fail("it needs floats, not {}", name_of(view.input(0).dtype()));
  require_same_dtype(view.input(0), view.input(1));
  if (is_transposed(view)) fail("it cannot be transposed");
  const Shape shape = forward.shape_of(forward.outputs[0]);
  if (shape != view.input(1).shape)
    fail("the gradient {} does not suit an output of {}", to_string(view.input(1).shape), to_string(shape));
}

// The weights lack the batch and the space, so splitting either leaves a pending sum.
std::vector<Signature> convolve_gradient_signature(const NodeView& view) {
  Shape weights = spatial_list(view, "taps", 1);
  const Shape &input = view.input(0).shape, &gradient = view.input(1).shape;
  if (gradient.size() != input.size())
    fail("the gradient {} does not suit the input {}", to_string(gradient), to_string(input));
  weights.insert(weights.begin(),
                 {gradient[1], input[1] / std::max<int64_t>(1, view.attributes().integer("group"))});
  Signature signature = convolving(view, weights);
  require_gradient_of(view, signature);
  std::swap(signature.inputs[1], signature.outputs[0]);
  for (Factor& factor : signature.factors) {
    if (factor.kind == FactorKind::kReduced) factor.kind = FactorKind::kParallel;
  }
  signature.factors[signature.inputs[0][0][0]].kind = FactorKind::kReduced;
  return {signature};
}

std::vector<Signature> pool_signature(const NodeView& view) {
  require_numbers(view.input(0));
  if (merge_of(view) > Merge::kMin) fail("it cannot pool by {}", name_of(merge_of(view)));
  Signature signature = sliding(view);
  signature.inputs[0][1] = signature.outputs[0][1] = {signature.add_factor(view.input(0).shape[1])};
  return {signature};
}

std::vector<Signature> pool_gradient_signature(const NodeView& view) {
  Signature signature = pool_signature(view).front();
  if (merge_of(view) < Merge::kMax) fail("pooling by {} has no best element", name_of(merge_of(view)));
  require_gradient_of(view, signature);
  signature.inputs.push_back(std::exchange(signature.outputs[0], signature.inputs[0]));
  for (Factor& factor : signature.factors) {
    if (factor.kind == FactorKind::kOffset) factor = {factor.size, FactorKind::kWhole};
  }
  return {signature};
}

void convolve_kernel(const Call& call) {
  const Halo halo = halo_of(call, call.sharding);
  const auto convolve = is_transposed(call) ? kernels::convolve_transposed : kernels::convolve;
  convolve(halo.patch(call), *call.in[1], halo.sweeps_at(call.position), *call.out[0]);
}

void pool_kernel(const Call& call) {
  const Halo halo = halo_of(call, call.sharding);
  const auto pool = is_transposed(call) ? kernels::pool_transposed : kernels::pool;
  pool(merge_of(call), halo.patch(call), halo.sweeps_at(call.position), *call.out[0]);
}

void convolve_gradient_kernel(const Call& call) {
  const Halo halo = halo_of(call, call.sharding);
  kernels::convolve_gradient(halo.patch(call), *call.in[1], halo.sweeps_at(call.position), *call.out[0]);
}

void pool_gradient_kernel(const Call& call) {
  kernels::pool_gradient(merge_of(call), *call.in[0], *call.in[1], sweeps_of(call), *call.out[0]);
}

void write_halos(const Call& call, std::span<Letter> letters) {
  halo_of(call, call.sharding).write(call, letters);
}

void price_halos(const NodeView& view, const Sharding& sharding, Work& work) {
  if (sharding.peers.empty()) return;
  work.received_bytes = halo_of(view, sharding).missing_elements() * view.input(0).element.bytes();
  work.expected_bytes = work.received_bytes;
  work.bytes += work.received_bytes;
}

// Each weight meets each window of each image once.
void price_convolution(const NodeView& view, const Sharding& sharding, Work& work) {
  price_halos(view, sharding, work);
  const bool gives_weights = view.node.primitive == &kConvolveGradient;
  Shape windows = (is_transposed(view) ? sharding.inputs[0] : output_layout(view, sharding)).tile_shape();
  windows[1] = 1;
  const Shape weights = (gives_weights ? sharding.outputs[0] : sharding.inputs[1]).tile_shape();
  if (element_count(weights) == 0) return;
  const int64_t groups = std::max<int64_t>(
      1, (is_transposed(view) ? sharding.outputs : sharding.inputs)[0].tile_shape()[1] / weights[1]);
  int64_t columns = weights[0] / groups, inner = element_count(weights) / weights[0];
  if (is_transposed(view)) std::swap(columns, inner);
  int64_t rows = element_count(windows);
  if (gives_weights) std::swap(rows, inner);
  work.products = {{groups, rows, columns, inner}};
}

// The attributes of the same windows, swept from the output back to the input.
Attributes reversed(const Pullback& back) {
  const Shape& input = back.graph[back.node.inputs[0]].shape;
  Attributes attributes = back.node.attributes;
  attributes.set("extents", Shape(input.begin() + 2, input.end()));
  attributes.set("transposed", int64_t{!attributes.flag("transposed")});
  return attributes;
}

std::vector<TensorId> convolve_gradient(const Pullback& back) {
  const TensorId input = back.node.inputs[0], gradient = back.gradients[0];
  std::vector<TensorId> found(2, -1);
  if (back.wanted[0])
    found[0] = back.graph.add_node(kConvolve.name, {gradient, back.node.inputs[1]}, reversed(back))[0];
  if (back.wanted[1]) {
    found[1] = back.node.attributes.flag("transposed")
                   ? back.graph.add_node(kConvolveGradient.name, {gradient, input}, reversed(back))[0]
                   : back.graph.add_node(kConvolveGradient.name, {input, gradient}, back.node.attributes)[0];
  }
  return found;
}

std::vector<TensorId> pool_gradient(const Pullback& back) {
  if (!back.wanted[0]) return {-1};
  if (merge_of({back.graph, back.node}) == Merge::kSum)
    return back.graph.add_node(kPool.name, back.gradients, reversed(back));
  return back.graph.add_node(kPoolGradient.name, {back.node.inputs[0], back.gradients[0]},
                             back.node.attributes);
}

}  // namespace

const Primitive kConvolve = {.name = "Convolve",
                             .min_inputs = 2,
                             .max_inputs = 2,
                             .signatures = convolve_signature,
                             .kernel = convolve_kernel,
                             .gradient = convolve_gradient,
                             .price = price_convolution,
                             .write = write_halos};

const Primitive kPool = {.name = "Pool",
                         .signatures = pool_signature,
                         .kernel = pool_kernel,
                         .gradient = pool_gradient,
                         .price = price_halos,
                         .write = write_halos};

const Primitive kConvolveGradient = {.name = "ConvolveGradient",
                                     .min_inputs = 2,
                                     .max_inputs = 2,
                                     .signatures = convolve_gradient_signature,
                                     .kernel = convolve_gradient_kernel,
                                     .price = price_convolution,
                                     .write = write_halos};

const Primitive kPoolGradient = {.name = "PoolGradient",
                                 .min_inputs = 2,
                                 .max_inputs = 2,
                                 .signatures = pool_gradient_signature,
                                 .kernel = pool_gradient_kernel};

}  // namespace shardplan::primitives
