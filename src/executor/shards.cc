#include "executor/shards.h"

#include <algorithm>
#include <cstring>

#include "common/fail.h"
#include "common/parallel.h"
#include "executor/grain.h"
#include "executor/total.h"
#include "redistribute/axes.h"
#include "shardplan/graph/primitive.h"

namespace shardplan {
namespace {

// Visits each box that a device holds: where it starts in the whole tensor and in the buffer, and its shape.
class Boxes {
 public:
  Boxes(const TensorLayout& layout, int64_t position)
      : whole_strides(row_major_strides(layout.shape())),
        local_strides(row_major_strides(layout.shape_at(position))) {
    for (const Split& dim : layout.dims()) ranges_.push_back(dim.ranges(position));
  }

  void for_each(const std::function<void(int64_t, int64_t, const Shape&)>& visit, int64_t whole = 0,
                int64_t local = 0) {
    const size_t dim = box_.size();
    if (dim == ranges_.size()) return visit(whole, local, box_);
    for (const Range& range : ranges_[dim]) {
      box_.push_back(range.size());
      for_each(visit, whole + range.begin * whole_strides[dim], local);
      box_.pop_back();
      local += range.size() * local_strides[dim];
    }
  }

  const Shape whole_strides;
  const Shape local_strides;

 private:
  std::vector<std::vector<Range>> ranges_;
  Shape box_;
};

// The position with the same coordinates along these axes, and 0 along all others.
int64_t project(int64_t position, const std::vector<DeviceAxis>& axes) {
  int64_t projected = 0;
  for (const DeviceAxis& axis : axes) projected += axis.coordinate(position) * axis.stride;
  return projected;
}

Array identity_at(const TensorLayout& layout, int64_t position, const ElementType& type) {
  Array shard = allocate(type, layout.shape_at(position));
  elements_of(type).fill_identity(layout.merge(), shard.bytes(), shard.byte_size() / type.bytes());
  return shard;
}

Array cut(const Array& whole, const TensorLayout& layout, int64_t position, const ElementType& type) {
  if (project(position, layout.pending()) != 0) return identity_at(layout, position, type);
  Array shard = allocate(type, layout.shape_at(position));
  const int64_t bytes = type.bytes();
  Boxes boxes(layout, position);
  boxes.for_each([&](int64_t from, int64_t to, const Shape& box) {
    kernels::copy_box(whole.bytes() + from * bytes, boxes.whole_strides, shard.bytes() + to * bytes,
                      boxes.local_strides, box, bytes);
  });
  return shard;
}

// Where a shard starts in the whole tensor, if it lies there in one piece.
std::optional<int64_t> start_in_whole(const TensorLayout& layout, int64_t position) {
  const Shape strides = row_major_strides(layout.shape());
  int64_t first = 0, last = 0;
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    const std::vector<Range> ranges = layout.dims()[dim].ranges(position);
    if (ranges.size() != 1) return std::nullopt;
    first += ranges[0].begin * strides[dim];
    last += (ranges[0].end - 1) * strides[dim];
  }
  const int64_t size = element_count(layout.shape_at(position));
  return size > 0 && last - first + 1 == size ? std::optional(first) : std::nullopt;
}

Array read_shard(const Supply& supply, int64_t index, const TensorLayout& layout, int64_t position) {
  if (project(position, layout.pending()) != 0) return identity_at(layout, position, {supply.dtype});
  std::vector<std::vector<Range>> ranges;
  if (supply.shape.size() > layout.shape().size()) ranges.push_back({{index, index + 1}});
  for (const Split& dim : layout.dims()) ranges.push_back(dim.ranges(position));
  Array shard = supply.read(std::move(ranges));
  shard.reshape(layout.shape_at(position));
  return shard;
}

}  // namespace

Elements elements_of(const ElementType& type) {
  return {type.bytes(),
          [type](Merge merge, const std::byte* from, std::byte* into, int64_t count) {
            type.list ? kernels::merge_lists(*type.list, from, into, count)
                      : kernels::merge_into(merge, type.dtype, from, into, count);
          },
          [type](Merge merge, std::byte* into, int64_t count) {
            if (type.list) return kernels::fill_blank_lists(*type.list, into, count);
            Array identity(type.dtype, {});
            kernels::fill_identity(merge, identity);
            // Adding 0.0 would turn -0.0 into 0.0.
            if (merge == Merge::kSum && is_float(type.dtype)) identity = Array::of(type.dtype, {}, {-0.0});
            kernels::copy_box(identity.bytes(), Shape{0}, into, Shape{1}, Shape{count}, type.bytes());
          },
          type.list ? std::nullopt : std::optional(type.dtype)};
}

Shards scatter(const Array& whole, const TensorLayout& layout, const ElementType& type) {
  Shards shards(layout.mesh().size());
  for (int64_t position = 0; position < std::ssize(shards); ++position)
    shards[position] = cut(whole, layout, position, type);
  return shards;
}

bool can_borrow(const TensorLayout& layout, int64_t position) {
  return project(position, layout.pending()) == 0 && start_in_whole(layout, position);
}

Shards load_shards(const Supply& supply, int64_t index, const TensorLayout& layout, Range held) {
  const std::vector<DeviceAxis> used = layout.used_axes();
  const Shape& shape = layout.shape();
  // Many parts are cut from the whole faster than they are read one by one.
  const bool is_cut = supply.value || (held.size() > 1 && !used.empty());
  const int64_t first = supply.shape.size() > shape.size() ? index * element_count(shape) : 0;
  const Array whole = [&]() -> Array {
    if (supply.value) return supply.value->view(shape, first);
    return is_cut ? read_shard(supply, index, TensorLayout::replicated(Mesh(), shape), 0) : Array();
  }();
  const auto shard_at = [&](int64_t position) -> Array {
    if (!is_cut) return read_shard(supply, index, layout, position);
    if (!supply.value || !can_borrow(layout, position)) return cut(whole, layout, position, {supply.dtype});
    return whole.view(layout.shape_at(position), start_in_whole(layout, position).value_or(0));
  };
  const auto original_of = [&](int64_t device) { return held.size() > 1 ? project(device, used) : device; };
  Shards shards(held.size());
  const int64_t bytes = used.empty() ? 0 : layout.tile_size() * size_of(supply.dtype);
  parallel_for(held.size(), devices_per_piece(bytes), [&](int64_t begin, int64_t end) {
    for (int64_t device = begin; device < end; ++device) {
      if (original_of(device) == device) shards[device] = shard_at(held.begin + device);
    }
  });
  for (int64_t device = 0; device < held.size(); ++device) {
    if (original_of(device) != device) shards[device] = borrowed(shards[original_of(device)]);
  }
  return shards;
}

Array borrowed(const Array& array) { return array.view(array.shape()); }

Array collect(const Shards& shards, const TensorLayout& layout, const ElementType& type) {
  return collect([&](int64_t position) { return borrowed(shards[position]); }, layout, type);
}

Array collect(const std::function<Array(int64_t)>& shard_at, const TensorLayout& layout,
              const ElementType& type) {
  const Mesh& mesh = layout.mesh();
  const std::vector<DeviceAxis> copying =
      without({{1, mesh.size()}}, layout.used_axes()).value_or(std::vector<DeviceAxis>());
  const auto agreed_at = [&](int64_t original) {
    Array shard = shard_at(original);
    for (const int64_t position : group_of(original, copying)) {
      if (position == original) continue;
      const Array copy = shard_at(position);
      if (shard.size() == 0 || std::memcmp(shard.bytes(), copy.bytes(), shard.byte_size()) == 0) continue;
      throw Failure(fmt::format("ranks {} and {} should hold copies, but differ", mesh.rank_at(original),
                                mesh.rank_at(position)));
    }
    return shard;
  };
  const int64_t bytes = type.bytes();
  const Elements elements = elements_of(type);
  const auto merged_at = [&](int64_t first) {
    if (layout.pending().empty()) return agreed_at(first);
    Array shard = agreed_at(first).clone();
    Total total(elements, layout.merge(), shard.bytes(), shard.byte_size() / bytes);
    for (const int64_t member : group_of(first, layout.pending())) {
      if (member != first) total.add(agreed_at(member).bytes());
    }
    total.finish();
    return shard;
  };
  Array whole = allocate(type, layout.shape());
  for (const int64_t position : group_of(0, split_axes(layout))) {
    const Array shard = merged_at(position);
    Boxes boxes(layout, position);
    boxes.for_each([&](int64_t to, int64_t from, const Shape& box) {
      kernels::copy_box(shard.bytes() + from * bytes, boxes.local_strides, whole.bytes() + to * bytes,
                        boxes.whole_strides, box, bytes);
    });
  }
  return whole;
}

}  // namespace shardplan
