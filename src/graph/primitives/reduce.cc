// Reductions and running sums.
#include <algorithm>

#include "graph/backward.h"
#include "graph/primitives/all.h"
#include "graph/primitives/elementwise.h"

namespace shardplan::primitives {
namespace {

std::vector<Signature> reduce_signature(const NodeView& view) {
  Signature signature = broadcasting(view, view.input(0).dtype());
  signature.linear_groups = {{0}};
  reduce_output(view.attributes(), signature);
  return {std::move(signature)};
}

void reduce_kernel(const Call& call) {
  Shape kept = call.in[0]->shape();
  for (const int64_t axis : call.attributes().integers("axes")) kept[normalize_axis(axis, kept.size())] = 1;
  const Reshaped with_ones(*call.out[0], kept);
  kernels::reduce(merge_of(call), *call.in[0], *call.out[0]);
}

std::vector<Signature> cumsum_signature(const NodeView& view) {
  require_numbers(view.input(0));
  for (const char* name : {"exclusive", "reverse"}) view.attributes().flag(name);
  Signature signature;
  signature.inputs = {signature.add_factors(view.input(0).shape)};
  signature.add_output(signature.inputs[0], view.input(0).element);
  Factor& scanned = signature.factors[axis_of(view)];
  scanned = {scanned.size, FactorKind::kScanned, true};
  return {signature};
}

Array one_plane(const Call& call) {
  Shape shape = call.in[0]->shape();
  shape[axis_of(call)] = 1;
  return {call.in[0]->dtype(), shape};
}

void write_totals(const Call& call, std::span<Letter> letters) {
  Array totals = one_plane(call);
  kernels::reduce(Merge::kSum, *call.in[0], totals);
  for (Letter& letter : letters) letter.bytes.assign(totals.bytes(), totals.bytes() + totals.byte_size());
}

// The sum of the totals of the devices that come before this one in the scan.
Array carry_of(const Call& call, bool reverse) {
  Array carry = one_plane(call);
  const Split& split = call.sharding.inputs[0].dims()[axis_of(call)];
  const Range own = split.range(call.position);
  std::vector<const Letter*> earlier;
  for (const Letter& letter : call.inbox) {
    const Range other = split.range(letter.peer);
    if (reverse ? other.begin >= own.end : other.end <= own.begin) earlier.push_back(&letter);
  }
  Array totals(carry.dtype(), {std::ssize(earlier), carry.size()});
  std::byte* next = totals.bytes();
  for (const Letter* letter : earlier) next = std::ranges::copy(letter->bytes, next).out;
  {
    const Reshaped as_row(carry, {1, carry.size()});
    kernels::reduce(Merge::kSum, totals, carry);
  }
  return carry;
}

void cumsum_kernel(const Call& call) {
  const bool reverse = call.attributes().flag("reverse");
  const Array carry = call.inbox.empty() ? Array() : carry_of(call, reverse);
  kernels::cumsum(*call.in[0], axis_of(call), call.attributes().flag("exclusive"), reverse,
                  call.inbox.empty() ? nullptr : &carry, *call.out[0]);
}

void price_totals(const NodeView& view, const Sharding& sharding, Work& work) {
  if (sharding.peers.empty()) return;
  Shape totals = sharding.inputs[0].tile_shape();
  totals[axis_of(view)] = group_size(sharding.peers) - 1;
  work.bytes += work.bytes / 2;
  work.expected_bytes = work.received_bytes = element_count(totals) * view.input(0).element.bytes();
}

Tensors reduce_gradient(const Pullback& pullback) {
  Backward backward(pullback.graph);
  const Node& node = pullback.node;
  const size_t rank = backward.rank(node.inputs[0]);
  const bool keepdims = node.attributes.flag("keepdims");
  Shape axes = node.attributes.integers("axes");
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  const auto combine = [&](Merge merge, const Tensors& operands) {
    return backward.reduce(merge, operands[0], axes, keepdims);
  };
  // It is enough to put the reduced dimensions back, with size 1, for the value to broadcast.
  const auto spread = [&](TensorId value, size_t /*operand*/) {
    if (keepdims) return value;
    Shape shape = backward.shape(value);
    for (int64_t back = 1; back <= std::ssize(shape); ++back) {
      if (std::ranges::count(axes, static_cast<int64_t>(rank) - back) > 0)
        shape.insert(shape.end() - (back - 1), 1);
    }
    return backward.reshape(value, shape);
  };
  return pull_back(backward,
                   {merge_of({pullback.graph, node}), node.inputs, pullback.wanted, combine, spread},
                   node.outputs[0], pullback.gradients[0]);
}

Tensors cumsum_gradient(const Pullback& pullback) {
  Attributes reversed = pullback.node.attributes;
  reversed.set("reverse", int64_t{!reversed.flag("reverse")});
  return pullback.graph.add_node("CumSum", pullback.gradients, reversed);
}

}  // namespace

void reduce_output(const Attributes& attributes, Signature& signature) {
  signature.merge = parse_merge(attributes.text("merge"));
  if (signature.merge > Merge::kMin) fail("it cannot reduce by {}", name_of(signature.merge));
  if (signature.merge < Merge::kMax) require_numbers({.element = signature.output_elements[0]});
  for (const int64_t axis : attributes.integers("axes")) {
    signature.factors[normalize_axis(axis, signature.factors.size())].kind = FactorKind::kReduced;
  }
  Signature::Operand& output = signature.outputs[0];
  output.clear();
  for (int dim = 0; dim < std::ssize(signature.factors); ++dim) {
    if (signature.factors[dim].kind == FactorKind::kParallel) {
      output.push_back({dim});
    } else if (attributes.flag("keepdims")) {
      output.emplace_back();
    }
  }
}

const Primitive kReduce = {
    .name = "Reduce", .signatures = reduce_signature, .kernel = reduce_kernel, .gradient = reduce_gradient};

const Primitive kCumSum = {.name = "CumSum",
                           .signatures = cumsum_signature,
                           .kernel = cumsum_kernel,
                           .gradient = cumsum_gradient,
                           .price = price_totals,
                           .write = write_totals,
                           .all_gathers = true};

}  // namespace shardplan::primitives
