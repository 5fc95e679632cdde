// The reverse of a Gather with the same attributes: updates go where it would have read them. They replace
// the data there, or else combine with it by the attribute "merge".
//
// A device sees every update for its part of the table, in their order, so no split changes the result.
//
// ScatterAdd is Gather's gradient: it adds updates to zeros of the attribute "shape". Its updates can be
// split too, which leaves a pending sum.
#include <algorithm>

#include "graph/backward.h"
#include "graph/primitives/all.h"
#include "graph/primitives/lookup.h"
#include "shardplan/kernels/scatter.h"

namespace shardplan::primitives {
namespace {

std::optional<Merge> scatter_merge(const NodeView& view) {
  if (!view.attributes().has("merge")) return std::nullopt;
  const Merge merge = parse_merge(view.attributes().text("merge"));
  if (merge > Merge::kMin) fail("it cannot scatter by {}", name_of(merge));
  return merge;
}

// The signature of the Gather that would read these updates.
Signature scattering(const NodeView& view, const Tensor& updates) {
  Signature signature = lookup_signature(view);
  if (const Shape wanted = signature.shape_of(signature.outputs[0]); updates.shape != wanted) {
    fail("indices {} into {} need updates of shape {}, not {}", to_string(view.input(1).shape),
         to_string(signature.shape_of(signature.inputs[0])), to_string(wanted), to_string(updates.shape));
  }
  signature.merge = Merge::kSum;
  return signature;
}

std::vector<Signature> scatter_signatures(const NodeView& view) {
  const Tensor &table = view.input(0), &updates = view.input(2);
  require_same_dtype(table, updates);
  if (scatter_merge(view).value_or(Merge::kMax) < Merge::kMax) require_numbers(table);
  Signature signature = scattering(view, updates);
  signature.inputs.push_back(std::exchange(signature.outputs[0], signature.inputs[0]));
  for (Factor& factor : signature.factors) factor.kind = FactorKind::kWhole;
  for (const std::vector<int>& dim : signature.outputs[0])
    signature.factors[dim[0]].kind = FactorKind::kParallel;
  return {signature};
}

void scatter_kernel(const Call& call) {
  std::copy_n(call.in[0]->bytes(), call.in[0]->byte_size(), call.out[0]->bytes());
  kernels::scatter(*call.in[2], *call.in[1], lookup_at(call, call.position), scatter_merge(call),
                   *call.out[0]);
}

// Whether each update is the last for its element of the table.
TensorId is_last(Backward& backward, const Node& node) {
  const Shape shape = backward.shape(node.inputs[2]);
  const TensorId order = backward.reshape(backward.iota({element_count(shape)}, 0), shape);
  const TensorId blank = backward.zeros(DType::kInt64, backward.shape(node.inputs[0]));
  const TensorId last = backward.node("Scatter", {blank, node.inputs[1], order}, node.attributes);
  return backward.apply("Equal", {backward.gather(last, node.inputs[1], node.attributes), order});
}

Tensors scatter_gradient(const Pullback& pullback) {
  Backward backward(pullback.graph);
  const Node& node = pullback.node;
  const TensorId table = node.inputs[0], indices = node.inputs[1], updates = node.inputs[2],
                 given = pullback.gradients[0];
  const auto spread = [&](TensorId value, size_t operand) {
    return operand == 0 ? value : backward.gather(value, indices, node.attributes);
  };
  if (const std::optional<Merge> merge = scatter_merge({pullback.graph, node})) {
    const auto combine = [&](Merge by, const Tensors& operands) {
      Attributes attributes = node.attributes;
      attributes.set("merge", std::string(name_of(by)));
      return backward.node("Scatter", {operands[0], indices, operands[1]}, attributes);
    };
    const Tensors both = pull_back(
        backward, {*merge, {table, updates}, {pullback.wanted[0], pullback.wanted[2]}, combine, spread},
        node.outputs[0], given);
    return {both[0], -1, both[1]};
  }
  Tensors gradients(3, -1);
  if (pullback.wanted[0]) {
    const TensorId zeros = backward.zeros(backward.dtype(updates), backward.shape(updates));
    gradients[0] = backward.node("Scatter", {given, indices, zeros}, node.attributes);
  }
  if (pullback.wanted[2]) {
    const TensorId survives = is_last(backward, node);
    gradients[2] = backward.only_where(survives, spread(given, 1));
  }
  return gradients;
}

std::vector<Signature> add_signature(const NodeView& view) {
  require_numbers(view.input(0));
  Signature signature = scattering(view, view.input(0));
  std::swap(signature.inputs[0], signature.outputs[0]);
  for (Factor& factor : signature.factors) {
    if (factor.kind != FactorKind::kWhole) factor.kind = FactorKind::kReduced;
  }
  for (const std::vector<int>& dim : signature.outputs[0])
    signature.factors[dim[0]].kind = FactorKind::kParallel;
  return {signature};
}

void add_kernel(const Call& call) {
  kernels::fill_identity(Merge::kSum, *call.out[0]);
  kernels::scatter(*call.in[0], *call.in[1], lookup_at(call, call.position), Merge::kSum, *call.out[0]);
}

Tensors add_gradient(const Pullback& pullback) {
  const Node& node = pullback.node;
  return {Backward(pullback.graph).gather(pullback.gradients[0], node.inputs[1], node.attributes), -1};
}

}  // namespace

const Primitive kScatter = {.name = "Scatter",
                            .min_inputs = 3,
                            .max_inputs = 3,
                            .signatures = scatter_signatures,
                            .kernel = scatter_kernel,
                            .gradient = scatter_gradient};

const Primitive kScatterAdd = {.name = "ScatterAdd",
                               .min_inputs = 2,
                               .max_inputs = 2,
                               .signatures = add_signature,
                               .kernel = add_kernel,
                               .gradient = add_gradient};

}  // namespace shardplan::primitives
