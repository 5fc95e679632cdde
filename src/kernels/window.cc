// Each image is unfolded, a block at a time, into columns that hold what an output position reads. A
// convolution is then a matrix product, and pooling a reduction.
#include "shardplan/kernels/window.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/floor_div.h"
#include "common/parallel.h"
#include "kernels/convert.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {
namespace {

int64_t tap_count(std::span<const Sweep> sweeps) {
  int64_t count = 1;
  for (const Sweep& sweep : sweeps) count *= sweep.taps;
  return count;
}

int64_t position_count(const Array& array) { return element_count(std::span(array.shape()).subspan(2)); }

// A box of an output's positions that are adjacent in memory.
struct Block {
  Shape origin;
  Shape shape;
  int64_t first = 0;  // Within a plane.

  int64_t size() const { return element_count(shape); }
};

// About how many elements of scratch a block may take.
constexpr int64_t kBlockScratch = 1 << 21;

// Blocks of at most `most` positions, or else of one. They depend on shapes alone, and so does rounding.
std::vector<Block> blocks_of(const Array& out, int64_t most) {
  const Shape space(out.shape().begin() + 2, out.shape().end()), strides = row_major_strides(space);
  Shape sides(space.size()), counts(space.size());
  for (size_t axis = 0; axis < space.size(); ++axis) {
    counts[axis] = ceil_div(space[axis], std::max<int64_t>(1, most / strides[axis]));
    sides[axis] = ceil_div(space[axis], counts[axis]);
  }
  std::vector<Block> blocks(element_count(counts), {sides, sides});
  for (int64_t index = 0; index < std::ssize(blocks); ++index) {
    Block& block = blocks[index];
    int64_t rest = index;
    for (size_t axis = space.size(); axis-- > 0; rest /= counts[axis]) {
      block.origin[axis] = rest % counts[axis] * sides[axis];
      block.shape[axis] = std::min(sides[axis], space[axis] - block.origin[axis]);
      block.first += block.origin[axis] * strides[axis];
    }
  }
  return blocks;
}

// Fills `columns`, laid out as [channels, taps, the block's positions], with one strided copy for each tap.
// What a tap does not reach is left as it is.
void unfold(const Array& in, int64_t image, std::span<const Sweep> sweeps, bool transposed,
            const Block& block, Array& columns) {
  const Shape in_strides = row_major_strides(in.shape()), out_strides = row_major_strides(block.shape);
  const int64_t taps = tap_count(sweeps), positions = block.size(), bytes = size_of(in.dtype());
  Shape box(in.shape().begin() + 1, in.shape().end());
  Shape from_strides(in_strides.begin() + 1, in_strides.end()), to_strides = from_strides;
  to_strides[0] = taps * positions;
  for (int64_t tap = 0; tap < taps; ++tap) {
    int64_t from = image * in_strides[0], to = tap * positions, rest = tap;
    for (size_t axis = sweeps.size(); axis-- > 0; rest /= sweeps[axis].taps) {
      const Sweep& sweep = sweeps[axis];
      const size_t dim = axis + 2;
      const int64_t windows = transposed ? in.shape()[dim] : block.shape[axis],
                    covered = transposed ? block.shape[axis] : in.shape()[dim];
      const int64_t offset = rest % sweep.taps * sweep.dilation + sweep.shift +
                             block.origin[axis] * (transposed ? -1 : sweep.stride);
      const int64_t first = std::max<int64_t>(0, -floor_div(offset, sweep.stride));
      const int64_t end = std::min(windows, floor_div(covered - 1 - offset, sweep.stride) + 1);
      const int64_t place = first * sweep.stride + offset;
      box[axis + 1] = std::max<int64_t>(0, end - first);
      if (end <= first) break;
      from += (transposed ? first : place) * in_strides[dim];
      to += (transposed ? place : first) * out_strides[axis];
      from_strides[axis + 1] = (transposed ? 1 : sweep.stride) * in_strides[dim];
      to_strides[axis + 1] = (transposed ? sweep.stride : 1) * out_strides[axis];
    }
    if (element_count(box) == 0) continue;
    copy_box(in.bytes() + from * bytes, from_strides, columns.bytes() + to * bytes, to_strides, box, bytes);
  }
}

// Whether each window is just the element at its own position.
bool is_pointwise(const Array& in, std::span<const Sweep> sweeps, const Array& out) {
  return std::ranges::equal(std::span(in.shape()).subspan(2), std::span(out.shape()).subspan(2)) &&
         std::ranges::all_of(sweeps, [](const Sweep& sweep) {
           return sweep.taps == 1 && sweep.stride == 1 && sweep.shift == 0;
         });
}

// The blocks in which to unfold `in`. Each one reads all the weights, so it may take as much room as they do.
std::vector<Block> blocks_for(const Array& in, std::span<const Sweep> sweeps, const Array& out,
                              int64_t weights = 0) {
  if (is_pointwise(in, sweeps, out)) return blocks_of(out, position_count(out));
  return blocks_of(out,
                   std::max(kBlockScratch, weights) / (in.shape()[1] * tap_count(sweeps) + out.shape()[1]));
}

// One block's columns in this shape. Taps that fall outside the image read the merge's identity.
Array columns_of(const Array& in, int64_t image, std::span<const Sweep> sweeps, bool transposed,
                 const Array& out, const Block& block, const Shape& shape, Merge merge = Merge::kSum) {
  if (is_pointwise(in, sweeps, out)) return in.view(shape, image * element_count(shape));
  Array columns(in.dtype(), shape);
  fill_identity(merge, columns);
  unfold(in, image, sweeps, transposed, block, columns);
  return columns;
}

// One image's channels at a block's positions: in place if that is all of them, or else in a dense stand-in.
class Planes {
 public:
  Planes(const Array& whole, int64_t image, const Block& block, const Shape& shape)
      : box_{whole.shape()[1], block.size()},
        pitch_(position_count(whole)),
        first_(image * box_[0] * pitch_ + block.first),
        array_(is_in_place() ? whole.view(shape, first_) : Array(whole.dtype(), shape)) {}

  const Array& read(const Array& whole) {
    const int64_t bytes = size_of(whole.dtype());
    if (!is_in_place())
      copy_box(whole.bytes() + first_ * bytes, Shape{pitch_, 1}, array_.bytes(), Shape{box_[1], 1}, box_,
               bytes);
    return array_;
  }

  Array& room() { return array_; }

  void write_back(Array& whole) const {
    const int64_t bytes = size_of(whole.dtype());
    if (!is_in_place())
      copy_box(array_.bytes(), Shape{box_[1], 1}, whole.bytes() + first_ * bytes, Shape{pitch_, 1}, box_,
               bytes);
  }

 private:
  bool is_in_place() const { return box_[1] == pitch_; }

  Shape box_;
  int64_t pitch_;
  int64_t first_;
  Array array_;
};

// On several threads, if the blocks' columns are large enough to be worth it.
void for_each_block(const Array& in, std::span<const Sweep> sweeps, const std::vector<Block>& blocks,
                    const std::function<void(int64_t image, const Block&)>& body) {
  constexpr int64_t kTaskSize = 1 << 16;
  const int64_t count = std::ssize(blocks), size = in.shape()[1] * tap_count(sweeps) * blocks[0].size();
  parallel_for(in.shape()[0] * count, ceil_div(kTaskSize, size), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) body(index / count, blocks[index % count]);
  });
}

void multiply_columns(const Array& in, const Array& weights, std::span<const Sweep> sweeps, bool transposed,
                      Array& out) {
  // An image that is all padding is multiplied like any other, since a weight may not be finite.
  if (weights.size() == 0 || out.size() == 0) return fill_identity(Merge::kSum, out);
  enum Label : int64_t { kGroup, kIn, kOut, kTap, kPosition };
  const int64_t groups = (transposed ? out : in).shape()[1] / weights.shape()[1];
  const int64_t taps = tap_count(sweeps), inputs = in.shape()[1] / groups, outputs = out.shape()[1] / groups;
  // The weights are widened and put in order once, rather than for each block.
  Array filters = viewed_as(weights, compute_dtype(weights.dtype()));
  filters.reshape({groups, weights.shape()[0] / groups, weights.shape()[1], taps});
  if (transposed) {
    Array swapped(filters.dtype(), {groups, outputs, inputs, taps});
    transpose(filters, Shape{kGroup, kOut, kIn, kTap}, swapped);
    filters = std::move(swapped);
  }
  for_each_block(
      in, sweeps, blocks_for(in, sweeps, out, weights.size()), [&](int64_t image, const Block& block) {
        Planes result(out, image, block, {groups, outputs, block.size()});
        contract(filters, Shape{kGroup, kOut, kIn, kTap},
                 columns_of(in, image, sweeps, transposed, out, block, {groups, inputs, taps, block.size()}),
                 Shape{kGroup, kIn, kTap, kPosition}, Shape{kGroup, kOut, kPosition}, result.room());
        result.write_back(out);
      });
}

void reduce_columns(Merge merge, const Array& in, std::span<const Sweep> sweeps, bool transposed,
                    Array& out) {
  if (in.size() == 0 || out.size() == 0) return fill_identity(merge, out);
  for_each_block(in, sweeps, blocks_for(in, sweeps, out), [&](int64_t image, const Block& block) {
    const Shape read = {in.shape()[1], tap_count(sweeps), block.size()};
    Planes result(out, image, block, {read[0], 1, read[2]});
    reduce(merge, columns_of(in, image, sweeps, transposed, out, block, read, merge), result.room());
    result.write_back(out);
  });
}

// A NaN wins both the greatest and the least.
bool is_finite(const Array& array) {
  Array extreme(array.dtype(), Shape(array.shape().size(), 1));
  return array.size() == 0 || std::ranges::all_of(std::array{Merge::kMax, Merge::kMin}, [&](Merge merge) {
           reduce(merge, array, extreme);
           return std::isfinite(extreme.to_doubles()[0]);
         });
}

// A transposed convolution that multiplies first, and then moves each tap's products into place. It is slower
// than unfolding, but no weight meets the zeros that stand for what its tap does not reach.
void spread_products(const Array& in, const Array& weights, std::span<const Sweep> sweeps, Array& out) {
  const DType dtype = compute_dtype(out.dtype());
  const int64_t taps = tap_count(sweeps), pairs = weights.size() / taps;
  const Array wide = viewed_as(in, dtype);
  Array by_tap(dtype, {taps, pairs});
  transpose(viewed_as(weights, dtype).view({pairs, taps}), Shape{1, 0}, by_tap);
  Shape one_tap(weights.shape().size(), 1), products_shape = in.shape();
  std::copy_n(weights.shape().begin(), 2, one_tap.begin());
  products_shape[1] = out.shape()[1];
  Array products(dtype, products_shape), placed(dtype, out.shape()), total(dtype, out.shape());
  fill_identity(Merge::kSum, total);
  const std::vector<Sweep> in_place(sweeps.size());
  std::vector<Sweep> moves = in_place;
  for (int64_t tap = 0; tap < taps; ++tap) {
    int64_t rest = tap;
    for (size_t axis = sweeps.size(); axis-- > 0; rest /= sweeps[axis].taps) {
      const Sweep& sweep = sweeps[axis];
      moves[axis] = {.stride = sweep.stride, .shift = sweep.shift + rest % sweep.taps * sweep.dilation};
    }
    multiply_columns(wide, by_tap.view(one_tap, tap * pairs), in_place, true, products);
    reduce_columns(Merge::kSum, products, moves, true, placed);
    merge_into(Merge::kSum, dtype, placed.bytes(), total.bytes(), total.size());
  }
  cast(total, out);
}

// One plane of `in`, which holds its own positions.
Array numbered_plane(const Array& in) {
  Array plane(DType::kInt64, {position_count(in)});
  iota(0, 0, plane);
  Shape shape = in.shape();
  shape[0] = shape[1] = 1;
  plane.reshape(shape);
  return plane;
}

}  // namespace

void pool(Merge merge, const Array& in, std::span<const Sweep> sweeps, Array& out) {
  reduce_columns(merge, in, sweeps, false, out);
}

void pool_transposed(Merge merge, const Array& in, std::span<const Sweep> sweeps, Array& out) {
  reduce_columns(merge, in, sweeps, true, out);
}

void convolve(const Array& in, const Array& weights, std::span<const Sweep> sweeps, Array& out) {
  multiply_columns(in, weights, sweeps, false, out);
}

void convolve_transposed(const Array& in, const Array& weights, std::span<const Sweep> sweeps, Array& out) {
  if (!is_finite(weights)) return spread_products(in, weights, sweeps, out);
  multiply_columns(in, weights, sweeps, true, out);
}

void convolve_gradient(const Array& in, const Array& gradient, std::span<const Sweep> sweeps, Array& out) {
  if (out.size() == 0 || gradient.size() == 0) return fill_identity(Merge::kSum, out);
  enum Label : int64_t { kGroup, kOut, kRead, kPosition };
  const int64_t groups = in.shape()[1] / out.shape()[1];
  const int64_t outputs = out.shape()[0] / groups, reads = out.size() / out.shape()[0];
  const std::vector<Block> blocks = blocks_for(in, sweeps, gradient, out.size());
  Array total(compute_dtype(out.dtype()), out.shape());
  Array part(total.dtype(), {groups, outputs, reads});
  fill_identity(Merge::kSum, total);
  for (int64_t image = 0; image < in.shape()[0]; ++image) {
    for (const Block& block : blocks) {
      Planes planes(gradient, image, block, {groups, outputs, block.size()});
      contract(planes.read(gradient), Shape{kGroup, kOut, kPosition},
               columns_of(in, image, sweeps, false, gradient, block, {groups, reads, block.size()}),
               Shape{kGroup, kRead, kPosition}, Shape{kGroup, kOut, kRead}, part);
      merge_into(Merge::kSum, total.dtype(), part.bytes(), total.bytes(), total.size());
    }
  }
  cast(total, out);
}

void pool_gradient(Merge merge, const Array& in, const Array& gradient, std::span<const Sweep> sweeps,
                   Array& out) {
  if (in.size() == 0 || gradient.size() == 0) return fill_identity(Merge::kSum, out);
  const Array numbers = numbered_plane(in);
  const int64_t taps = tap_count(sweeps), windows = position_count(gradient);
  const std::vector<double> values = in.to_doubles(), shares = gradient.to_doubles();
  const auto beats = [&](double a, double b) {
    return std::isnan(a) || (merge == Merge::kMax ? a > b : a < b);
  };
  Array total(DType::kFloat64, in.shape());
  fill_identity(Merge::kSum, total);
  for (const Block& block : blocks_of(gradient, kBlockScratch / taps)) {
    // The position in a plane that each tap reads, or else -1.
    const int64_t count = block.size();
    Array places(DType::kInt64, {taps, count});
    std::fill_n(places.data<int64_t>(), places.size(), -1);
    unfold(numbers, 0, sweeps, false, block, places);
    for (int64_t index = 0; index < gradient.size() / windows * count; ++index) {
      const int64_t plane = index / count, window = index % count, first = plane * numbers.size();
      int64_t best = -1;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t place = places.data<int64_t>()[tap * count + window];
        if (place >= 0 && (best < 0 || beats(values[first + place], values[best]))) best = first + place;
      }
      if (best >= 0) total.data<double>()[best] += shares[plane * windows + block.first + window];
    }
  }
  cast(total, out);
}

}  // namespace shardplan::kernels
