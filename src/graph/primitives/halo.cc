#include "graph/primitives/halo.h"

#include <algorithm>

#include "common/floor_div.h"

namespace shardplan::primitives {
namespace {

using Box = std::vector<Range>;

Range overlap(Range a, Range b) {
  const int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

Box overlap(Box a, const Box& b) {
  for (size_t axis = 0; axis < a.size(); ++axis) a[axis] = overlap(a[axis], b[axis]);
  return a;
}

// Of a buffer with this box of each of the device's images and channels.
Shape shape_of(const Box& box, const Array& own) {
  Shape shape = {own.shape()[0], own.shape()[1]};
  for (const Range& range : box) shape.push_back(range.size());
  return shape;
}

// Copies what the boxes of two buffers have in common.
void copy_overlap(const std::byte* from, const Box& from_box, std::byte* to, const Box& to_box,
                  const Array& own) {
  const Box both = overlap(from_box, to_box);
  const Shape shape = shape_of(both, own);
  if (element_count(shape) == 0) return;
  const Shape from_strides = row_major_strides(shape_of(from_box, own)),
              to_strides = row_major_strides(shape_of(to_box, own));
  const int64_t bytes = size_of(own.dtype());
  for (size_t axis = 0; axis < both.size(); ++axis) {
    from += (both[axis].begin - from_box[axis].begin) * from_strides[axis + 2] * bytes;
    to += (both[axis].begin - to_box[axis].begin) * to_strides[axis + 2] * bytes;
  }
  kernels::copy_box(from, from_strides, to, to_strides, shape, bytes);
}

}  // namespace

Range Halo::read(size_t axis, int64_t position) const {
  const Range made = output_.dims()[axis + 2].range(position);
  if (made.size() == 0) return {};
  const auto [taps, stride, dilation, shift] = sweeps_[axis];
  const int64_t last_shift = shift + (taps - 1) * dilation;
  const Range reached =
      transposed_
          ? Range{-floor_div(last_shift - made.begin, stride), floor_div(made.end - 1 - shift, stride) + 1}
          : Range{made.begin * stride + shift, (made.end - 1) * stride + last_shift + 1};
  return overlap(reached, {0, input_.dims()[axis + 2].extent()});
}

Box Halo::patch_at(int64_t position) const {
  Box box;
  for (size_t axis = 0; axis < sweeps_.size(); ++axis) box.push_back(read(axis, position));
  return box;
}

Box Halo::held_at(int64_t position) const {
  Box box;
  for (const Split& split : std::span(input_.dims()).subspan(2)) box.push_back(split.range(position));
  return box;
}

void Halo::write(const Call& call, std::span<Letter> letters) const {
  const Array& own = *call.in[0];
  const Box held = held_at(call.position);
  for (Letter& letter : letters) {
    const Box sent = overlap(held, patch_at(letter.peer));
    letter.bytes.resize(element_count(shape_of(sent, own)) * size_of(own.dtype()));
    copy_overlap(own.bytes(), held, letter.bytes.data(), sent, own);
  }
}

Array Halo::patch(const Call& call) const {
  const Array& own = *call.in[0];
  const Box box = patch_at(call.position);
  Array patch(own.dtype(), shape_of(box, own));
  copy_overlap(own.bytes(), held_at(call.position), patch.bytes(), box, own);
  for (const Letter& letter : call.inbox)
    copy_overlap(letter.bytes.data(), overlap(held_at(letter.peer), box), patch.bytes(), box, own);
  return patch;
}

std::vector<kernels::Sweep> Halo::sweeps_at(int64_t position) const {
  std::vector<kernels::Sweep> local = sweeps_;
  for (size_t axis = 0; axis < local.size(); ++axis) {
    const int64_t in = read(axis, position).begin, out = output_.dims()[axis + 2].range(position).begin;
    local[axis].shift += transposed_ ? in * local[axis].stride - out : out * local[axis].stride - in;
  }
  return local;
}

int64_t Halo::missing_elements() const {
  // The sizes of a patch and of its held part. Devices differ only near the edges, so these are few.
  using Sizes = std::set<std::pair<int64_t, int64_t>>;
  const std::vector<Split>& dims = input_.dims();
  const int64_t planes = dims[0].local_extent(0) * dims[1].local_extent(0);
  Sizes boxes = {{planes, planes}};
  for (size_t axis = 0; axis < sweeps_.size(); ++axis) {
    Sizes ranges;
    for (const int64_t position : group_of(0, dims[axis + 2].axes())) {
      const Range range = read(axis, position);
      ranges.emplace(range.size(), overlap(range, dims[axis + 2].range(position)).size());
    }
    for (const auto& [needed, held] : std::exchange(boxes, {})) {
      for (const auto& range : ranges) boxes.emplace(needed * range.first, held * range.second);
    }
  }
  int64_t most = 0;
  for (const auto& [needed, held] : boxes) most = std::max(most, needed - held);
  return most;
}

}  // namespace shardplan::primitives
