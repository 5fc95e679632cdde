// Gather, GatherElements and GatherND, chosen by the attribute "form": slices, elements or tuples.
//
// Where the looked-up axis is split, a device fills in the rows that it holds and leaves zero bits elsewhere.
// Those stay as a pending merge, or else each owner sends just its rows to the device whose output has them.
#include <algorithm>
#include <cstring>

#include "graph/backward.h"
#include "graph/primitives/all.h"
#include "graph/primitives/lookup.h"

namespace shardplan::primitives {
namespace {

// Peers all hold the same indices. These are the ones for the output of the peer at `position`.
Array indices_for(const Call& call, const std::vector<int>& index_dim, int64_t position) {
  const Array& all = *call.in[1];
  const Shape strides = row_major_strides(all.shape());
  Shape shape = all.shape();
  int64_t offset = 0;
  for (size_t dim = 0; dim < index_dim.size(); ++dim) {
    if (index_dim[dim] < 0) continue;
    const Split &held = call.sharding.inputs[1].dims()[index_dim[dim]],
                &wanted = call.sharding.outputs[0].dims()[dim];
    if (held == wanted) continue;
    shape[index_dim[dim]] = wanted.local_extent(position);
    offset += (wanted.range(position).begin - held.range(position).begin) * strides[index_dim[dim]];
  }
  Array own(all.dtype(), shape);
  if (own.size() == 0) return own;
  const int64_t bytes = size_of(all.dtype());
  kernels::copy_box(all.bytes() + offset * bytes, strides, own.bytes(), row_major_strides(shape), shape,
                    bytes);
  return own;
}

// Visits the stretches of `rows`, as byte ranges, that come from one part of the table.
template <class Visit>
void for_each_owned(const Shape& part, const Array& indices, const kernels::Lookup& lookup, Array& rows,
                    const Visit& visit) {
  Array held(DType::kBool, rows.shape());
  kernels::gather_mask(part, indices, lookup, held);
  const auto next = [&](int value, int64_t from) -> int64_t {
    const void* found =
        from < held.size() ? std::memchr(held.bytes() + from, value, held.size() - from) : nullptr;
    return found != nullptr ? static_cast<const std::byte*>(found) - held.bytes() : held.size();
  };
  const int64_t bytes = size_of(rows.dtype());
  for (int64_t begin = next(1, 0), end = 0; begin < held.size(); begin = next(1, end)) {
    end = next(0, begin);
    visit(std::span(rows.bytes() + begin * bytes, (end - begin) * bytes));
  }
}

void write_rows(const Call& call, std::span<Letter> letters) {
  const Array& table = *call.in[0];
  if (table.size() == 0) return;
  const kernels::Lookup lookup = lookup_at(call, call.position);
  for (Letter& letter : letters) {
    Shape shape = call.sharding.outputs[0].shape_at(letter.peer);
    if (element_count(shape) == 0) continue;
    const Array indices = indices_for(call, lookup.index_dim, letter.peer);
    Array rows(table.dtype(), std::move(shape));
    kernels::gather(table, indices, lookup, rows);
    for_each_owned(table.shape(), indices, lookup, rows, [&](std::span<std::byte> stretch) {
      letter.bytes.insert(letter.bytes.end(), stretch.begin(), stretch.end());
    });
  }
}

void gather_kernel(const Call& call) {
  const bool routed = !call.sharding.peers.empty();
  const kernels::Lookup lookup = lookup_at(call, call.position);
  const Array own = routed ? indices_for(call, lookup.index_dim, call.position) : Array();
  kernels::gather(*call.in[0], routed ? own : *call.in[1], lookup, *call.out[0]);
  for (const Letter& letter : call.inbox) {
    const std::byte* next = letter.bytes.data();
    const Shape part = call.sharding.inputs[0].shape_at(letter.peer);
    for_each_owned(part, own, lookup_at(call, letter.peer), *call.out[0], [&](std::span<std::byte> stretch) {
      std::memcpy(stretch.data(), next, stretch.size());
      next += stretch.size();
    });
  }
}

void price_gather(const NodeView& view, const Sharding& sharding, Work& work) {
  const int64_t element = view.input(0).element.bytes();
  const int64_t rows = sharding.outputs[0].tile_size() * element;
  // Only the rows that are asked for are read.
  work.bytes += rows - sharding.inputs[0].tile_size() * element;
  if (sharding.peers.empty()) return;
  work.received_bytes = rows;
  work.expected_bytes = rows - ceil_div(rows, group_size(sharding.peers));
}

Tensors gather_gradient(const Pullback& pullback) {
  Backward backward(pullback.graph);
  const Node& node = pullback.node;
  return {backward.scatter_add(pullback.gradients[0], node.inputs[1], backward.shape(node.inputs[0]),
                               node.attributes),
          -1};
}

}  // namespace

const Primitive kGather = {
    .name = "Gather",
    .min_inputs = 2,
    .max_inputs = 2,
    .signatures = [](const NodeView& view) { return std::vector{lookup_signature(view)}; },
    .kernel = gather_kernel,
    .gradient = gather_gradient,
    .price = price_gather,
    .write = write_rows};

}  // namespace shardplan::primitives
