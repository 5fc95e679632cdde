// Convolution and pooling, over tensors of shape [batch, channels, space...].
//
// For each spatial dimension, "taps", "strides" and "dilations" describe the window, "pads" says how far
// before the edge the first one starts, and "extents" is the size of the output.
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
  for (size_t axis = 0; axis < taps.size(); ++axis)
    sweeps.push_back({taps[axis], strides[axis], dilations[axis], -pads[axis]});
  return sweeps;
}

bool is_transposed(const NodeView& view) {
  return view.node.primitive == &kConvolve && view.attributes().flag("transposed");
}

Halo halo_of(const NodeView& view, const Sharding& sharding) {
  return {sharding, sweeps_of(view), is_transposed(view)};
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

std::vector<Signature> convolve_signature(const NodeView& view) {
  const Tensor &input = view.input(0), &weights = view.input(1);
  require_numbers(input);
  require_same_dtype(input, weights);
  Signature signature = sliding(view);
  const Shape taps = view.attributes().integers("taps");
  const int64_t groups = view.attributes().integer("group");
  const bool transposed = is_transposed(view);
  if (groups < 1 || weights.shape.size() != input.shape.size() ||
      !std::equal(taps.begin(), taps.end(), weights.shape.begin() + 2) || weights.shape[0] % groups != 0 ||
      input.shape[1] != (transposed ? weights.shape[0] : checked_multiply(groups, weights.shape[1]))) {
    fail("weights {} do not suit the input {} with group={} and a kernel of {}", to_string(weights.shape),
         to_string(input.shape), groups, to_string(taps));
  }

  const int64_t major = weights.shape[0] / groups, minor = weights.shape[1];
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
  return {signature};
}

Merge merge_of(const NodeView& view) { return parse_merge(view.attributes().text("merge")); }

std::vector<Signature> pool_signature(const NodeView& view) {
  require_numbers(view.input(0));
  if (merge_of(view) > Merge::kMin) fail("it cannot pool by {}", name_of(merge_of(view)));
  Signature signature = sliding(view);
  signature.inputs[0][1] = signature.outputs[0][1] = {signature.add_factor(view.input(0).shape[1])};
  return {signature};
}

void convolve_kernel(const Call& call) {
  const Halo halo = halo_of(call, call.sharding);
  const auto convolve = is_transposed(call) ? kernels::convolve_transposed : kernels::convolve;
  convolve(halo.patch(call), *call.in[1], halo.sweeps_at(call.position), *call.out[0]);
}

void pool_kernel(const Call& call) {
  const Halo halo = halo_of(call, call.sharding);
  kernels::pool(merge_of(call), halo.patch(call), halo.sweeps_at(call.position), *call.out[0]);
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
  Shape windows = (is_transposed(view) ? sharding.inputs : sharding.outputs)[0].tile_shape();
  windows[1] = 1;
  const Shape weights = sharding.inputs[1].tile_shape();
  if (element_count(weights) == 0) return;
  const int64_t groups = std::max<int64_t>(
      1, (is_transposed(view) ? sharding.outputs : sharding.inputs)[0].tile_shape()[1] / weights[1]);
  int64_t columns = weights[0] / groups, inner = element_count(weights) / weights[0];
  if (is_transposed(view)) std::swap(columns, inner);
  work.products = {{groups, element_count(windows), columns, inner}};
}

}  // namespace

const Primitive kConvolve = {.name = "Convolve",
                             .min_inputs = 2,
                             .max_inputs = 2,
                             .signatures = convolve_signature,
                             .kernel = convolve_kernel,
                             .price = price_convolution,
                             .write = write_halos};

const Primitive kPool = {.name = "Pool",
                         .signatures = pool_signature,
                         .kernel = pool_kernel,
                         .price = price_halos,
                         .write = write_halos};

}  // namespace shardplan::primitives
