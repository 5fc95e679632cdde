#include "executor/shards.h"

#include <algorithm>
#include <cstring>

#include "common/fail.h"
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
          }};
}

Shards scatter(const Array& whole, const TensorLayout& layout, const ElementType& type) {
  Shards shards;
  const int64_t bytes = type.bytes();
  for (int64_t position = 0; position < layout.mesh().size(); ++position) {
    Array& shard = shards.emplace_back(allocate(type, layout.shape_at(position)));
    if (project(position, layout.pending()) != 0) {
      elements_of(type).fill_identity(layout.merge(), shard.bytes(), shard.byte_size() / bytes);
      continue;
    }
    Boxes boxes(layout, position);
    boxes.for_each([&](int64_t from, int64_t to, const Shape& box) {
      kernels::copy_box(whole.bytes() + from * bytes, boxes.whole_strides, shard.bytes() + to * bytes,
                        boxes.local_strides, box, bytes);
    });
  }
  return shards;
}

Array collect(const Shards& shards, const TensorLayout& layout, const ElementType& type) {
  Array whole = allocate(type, layout.shape());
  const int64_t bytes = type.bytes();
  const std::vector<DeviceAxis> used = layout.used_axes();
  for (int64_t position = 0; position < layout.mesh().size(); ++position) {
    const Array* shard = &shards[position];
    if (const int64_t original = project(position, used); original != position) {
      if (shard->size() > 0 &&
          std::memcmp(shard->bytes(), shards[original].bytes(), shard->byte_size()) != 0) {
        throw Failure(fmt::format("ranks {} and {} should hold copies, but differ",
                                  layout.mesh().rank_at(original), layout.mesh().rank_at(position)));
      }
      continue;
    }
    if (project(position, layout.pending()) != 0) continue;
    Array merged;
    for (const int64_t member : group_of(position, layout.pending())) {
      if (member == position) continue;
      if (shard != &merged) merged = std::exchange(shard, &merged)->clone();
      elements_of(type).merge(layout.merge(), shards[member].bytes(), merged.bytes(),
                              merged.byte_size() / bytes);
    }
    Boxes boxes(layout, position);
    boxes.for_each([&](int64_t to, int64_t from, const Shape& box) {
      kernels::copy_box(shard->bytes() + from * bytes, boxes.local_strides, whole.bytes() + to * bytes,
                        boxes.whole_strides, box, bytes);
    });
  }
  return whole;
}

}  // namespace shardplan
