// Primitives that order the elements along an axis.
//
// ArgMin, ArgMax and TopK are Rank and then Unpack. Between the two, each element is a whole list of (value,
// global index) pairs, so a split axis is just a pending reduction, and ordinary collectives finish it.
#include "graph/backward.h"
#include "graph/primitives/all.h"

namespace shardplan::primitives {
namespace {

DType index_dtype(const NodeView& view, int64_t extent) {
  const DType dtype = parse_dtype(view.attributes().text("index_dtype"));
  if (dtype != DType::kInt64 && dtype != DType::kInt32 && dtype != DType::kUInt32) {
    fail("index_dtype must be int64, int32 or uint32, not {}", name_of(dtype));
  }
  require_room_for_indices(dtype, extent);
  return dtype;
}

std::vector<Signature> rank_signature(const NodeView& view) {
  const Tensor& input = view.input(0);
  const Attributes& attributes = view.attributes();
  const int axis = axis_of(view);
  const kernels::Ranking ranking = {input.dtype(), attributes.integer("count"), attributes.flag("largest"),
                                    attributes.flag("last_index_wins"), attributes.flag("nan_wins")};
  if (ranking.count < 1 || ranking.count > input.shape[axis]) {
    fail("it cannot pick {} of the {} elements along axis {} of {}", ranking.count, input.shape[axis], axis,
         to_string(input.shape));
  }
  index_dtype(view, input.shape[axis]);
  Signature signature;
  signature.merge = Merge::kBest;
  Signature::Operand dims = signature.add_factors(input.shape);
  signature.factors[axis] = {input.shape[axis], FactorKind::kReduced, true};
  signature.inputs = {dims};
  dims.erase(dims.begin() + axis);
  signature.add_output(dims, {input.dtype(), ranking});
  return {signature};
}

void rank_kernel(const Call& call) {
  const int axis = axis_of(call);
  const int64_t first = call.sharding.inputs[0].dims()[axis].range(call.position).begin;
  kernels::rank(*call.output(0).element.list, *call.in[0], axis, first, call.out[0]->bytes());
}

int unpacked_axis(const NodeView& view) {
  return normalize_axis(view.attributes().integer("axis"), view.input(0).shape.size() + 1);
}

// The outputs are the indices and then, if "values" is set, the values.
std::vector<Signature> unpack_signature(const NodeView& view) {
  const kernels::Ranking& ranking = *view.input(0).element.list;
  Signature signature;
  Signature::Operand dims = signature.add_factors(view.input(0).shape);
  signature.inputs = {dims};
  const int axis = unpacked_axis(view);
  if (view.attributes().flag("keepdims") || ranking.count > 1) {
    dims.insert(dims.begin() + axis, {signature.add_factor(ranking.count, FactorKind::kWhole)});
  }
  signature.add_output(dims, {index_dtype(view, ranking.count)});
  if (view.attributes().flag("values")) signature.add_output(dims, {ranking.dtype});
  return {signature};
}

void unpack_kernel(const Call& call) {
  const kernels::Ranking& ranking = *call.input(0).element.list;
  const int axis = unpacked_axis(call);
  Shape shape = call.sharding.inputs[0].shape_at(call.position);
  shape.insert(shape.begin() + axis, ranking.count);
  const Reshaped indices(*call.out.front(), shape), values(*call.out.back(), shape);
  kernels::unpack_lists(ranking, call.in[0]->bytes(), axis, call.out.size() > 1 ? call.out[1] : nullptr,
                        call.out[0]);
}

// Sorting a split axis would move every element and its index. Moving the split to another axis moves less.
std::vector<Signature> sort_signature(const NodeView& view) {
  const Tensor& input = view.input(0);
  const int axis = axis_of(view);
  view.attributes().flag("descending");
  Signature signature;
  signature.inputs = {signature.add_factors(input.shape)};
  signature.factors[axis].kind = FactorKind::kWhole;
  signature.add_output(signature.inputs[0], input.element);
  signature.add_output(signature.inputs[0], {index_dtype(view, input.shape[axis])});
  return {signature};
}

void sort_kernel(const Call& call) {
  kernels::sort(*call.in[0], axis_of(call), call.attributes().flag("descending"), call.out[0], call.out[1]);
}

// A radix sort reads and writes its keys once for each of their bytes.
void price_sort(const NodeView& view, const Sharding& /*sharding*/, Work& work) {
  work.bytes *= view.input(0).element.bytes();
}

// Each value's gradient goes back to where in `ranked` it came from.
Tensors unsort(Backward& backward, TensorId gradient, TensorId indices, TensorId ranked, int axis) {
  const Shape shape = backward.shape(ranked);
  Shape picked = backward.shape(gradient);
  if (picked.size() < shape.size()) picked.insert(picked.begin() + axis, 1);
  gradient = backward.reshape(gradient, picked);
  return {backward.scatter_add(gradient, backward.reshape(indices, picked), shape,
                               {{"form", "elements"}, {"axis", int64_t{axis}}})};
}

// Only Unpack has the indices, so it gives a list the gradient of the tensor that the list ranks.
Tensors unpack_gradient(const Pullback& pullback) {
  Backward backward(pullback.graph);
  const NodeView view{pullback.graph, pullback.node};
  const TensorId ranked = view.graph.nodes()[view.input(0).producer].inputs[0];
  return unsort(backward, pullback.gradients[1], view.node.outputs[0], ranked, unpacked_axis(view));
}

Tensors sort_gradient(const Pullback& pullback) {
  Backward backward(pullback.graph);
  const Node& node = pullback.node;
  return unsort(backward, pullback.gradients[0], node.outputs[1], node.inputs[0],
                axis_of({pullback.graph, node}));
}

}  // namespace

const Primitive kRank = {.name = "Rank",
                         .signatures = rank_signature,
                         .kernel = rank_kernel,
                         .gradient = [](const Pullback& pullback) { return pullback.gradients; }};

const Primitive kUnpack = {.name = "Unpack",
                           .signatures = unpack_signature,
                           .kernel = unpack_kernel,
                           .gradient = unpack_gradient,
                           .takes_lists = true};

const Primitive kSort = {.name = "Sort",
                         .signatures = sort_signature,
                         .kernel = sort_kernel,
                         .gradient = sort_gradient,
                         .price = price_sort};

}  // namespace shardplan::primitives
