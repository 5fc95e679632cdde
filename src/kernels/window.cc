// Each image is unfolded into columns that hold what an output position reads. A convolution is then a matrix
// product, and pooling a reduction.
#include "shardplan/kernels/window.h"

#include <algorithm>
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

// Fills `columns`, laid out as [channels, taps, output positions], with one strided copy for each tap. What a
// tap does not reach is left as it is.
void unfold(const Array& in, int64_t image, std::span<const Sweep> sweeps, bool transposed, const Array& out,
            Array& columns) {
  const Shape in_strides = row_major_strides(in.shape()), out_strides = row_major_strides(out.shape());
  const int64_t taps = tap_count(sweeps), positions = position_count(out), bytes = size_of(in.dtype());
  Shape box(sweeps.size() + 1, in.shape()[1]);
  Shape from_strides(box.size(), in_strides[1]), to_strides(box.size(), taps * positions);
  for (int64_t tap = 0; tap < taps; ++tap) {
    int64_t from = image * in_strides[0], to = tap * positions, rest = tap;
    for (size_t axis = sweeps.size(); axis-- > 0; rest /= sweeps[axis].taps) {
      const Sweep& sweep = sweeps[axis];
      const size_t dim = axis + 2;
      const int64_t windows = (transposed ? in : out).shape()[dim],
                    covered = (transposed ? out : in).shape()[dim];
      const int64_t offset = rest % sweep.taps * sweep.dilation + sweep.shift;
      const int64_t first = std::max<int64_t>(0, -floor_div(offset, sweep.stride));
      const int64_t end = std::min(windows, floor_div(covered - 1 - offset, sweep.stride) + 1);
      const int64_t place = first * sweep.stride + offset;
      box[axis + 1] = std::max<int64_t>(0, end - first);
      if (end <= first) break;
      from += (transposed ? first : place) * in_strides[dim];
      to += (transposed ? place : first) * out_strides[dim];
      from_strides[axis + 1] = (transposed ? 1 : sweep.stride) * in_strides[dim];
      to_strides[axis + 1] = (transposed ? sweep.stride : 1) * out_strides[dim];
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

// One image's columns in this shape. Taps that fall outside it read the merge's identity.
Array columns_of(const Array& in, int64_t image, std::span<const Sweep> sweeps, bool transposed,
                 const Array& out, const Shape& shape, Merge merge = Merge::kSum) {
  if (is_pointwise(in, sweeps, out)) return in.view(shape, image * element_count(shape));
  Array columns(in.dtype(), shape);
  fill_identity(merge, columns);
  unfold(in, image, sweeps, transposed, out, columns);
  return columns;
}

// On several threads, if the images' columns are large enough to be worth it.
void for_each_image(const Array& in, const Shape& columns, const std::function<void(int64_t)>& body) {
  constexpr int64_t kTaskSize = 1 << 16;
  parallel_for(in.shape()[0], ceil_div(kTaskSize, element_count(columns)), [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) body(image);
  });
}

void multiply_columns(const Array& in, const Array& weights, std::span<const Sweep> sweeps, bool transposed,
                      Array& out) {
  if (in.size() == 0 || out.size() == 0) return fill_identity(Merge::kSum, out);
  enum Label : int64_t { kGroup, kIn, kOut, kTap, kPosition };
  const int64_t groups = (transposed ? out : in).shape()[1] / weights.shape()[1];
  const int64_t taps = tap_count(sweeps), positions = position_count(out);
  const Shape read = {groups, in.shape()[1] / groups, taps, positions},
              written = {groups, out.shape()[1] / groups, positions};
  // The weights are widened and put in order once, rather than for each image.
  Array filters = viewed_as(weights, compute_dtype(weights.dtype()));
  filters.reshape({groups, weights.shape()[0] / groups, weights.shape()[1], taps});
  if (transposed) {
    Array swapped(filters.dtype(), {groups, written[1], read[1], taps});
    transpose(filters, Shape{kGroup, kOut, kIn, kTap}, swapped);
    filters = std::move(swapped);
  }
  for_each_image(in, read, [&](int64_t image) {
    Array result = out.view(written, image * element_count(written));
    contract(filters, Shape{kGroup, kOut, kIn, kTap}, columns_of(in, image, sweeps, transposed, out, read),
             Shape{kGroup, kIn, kTap, kPosition}, Shape{kGroup, kOut, kPosition}, result);
  });
}

void reduce_columns(Merge merge, const Array& in, std::span<const Sweep> sweeps, bool transposed,
                    Array& out) {
  if (in.size() == 0 || out.size() == 0) return fill_identity(merge, out);
  const Shape read = {in.shape()[1], tap_count(sweeps), position_count(out)}, written = {read[0], 1, read[2]};
  for_each_image(in, read, [&](int64_t image) {
    Array result = out.view(written, image * element_count(written));
    reduce(merge, columns_of(in, image, sweeps, transposed, out, read, merge), result);
  });
}

// As [taps, output positions], the position in one plane of `in` that each tap reads, or else a negative
// number.
Array places_read(const Array& in, std::span<const Sweep> sweeps, const Array& out) {
  Array plane(DType::kInt64, {position_count(in)});
  iota(0, 0, plane);
  Shape shape = in.shape();
  shape[0] = shape[1] = 1;
  Array places(DType::kInt64, {tap_count(sweeps), position_count(out)});
  std::fill_n(places.data<int64_t>(), places.size(), -1);
  unfold(plane.view(shape), 0, sweeps, false, out, places);
  return places;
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
  multiply_columns(in, weights, sweeps, true, out);
}

void convolve_gradient(const Array& in, const Array& gradient, std::span<const Sweep> sweeps, Array& out) {
  if (in.size() == 0 || gradient.size() == 0) return fill_identity(Merge::kSum, out);
  enum Label : int64_t { kGroup, kOut, kRead, kPosition };
  const int64_t groups = in.shape()[1] / out.shape()[1], positions = position_count(gradient);
  const Shape planes = {groups, out.shape()[0] / groups, positions};
  const Shape read = {groups, out.size() / out.shape()[0], positions};
  Array total(compute_dtype(out.dtype()), out.shape());
  Array part(total.dtype(), {groups, planes[1], read[1]});
  fill_identity(Merge::kSum, total);
  for (int64_t image = 0; image < in.shape()[0]; ++image) {
    contract(gradient.view(planes, image * element_count(planes)), Shape{kGroup, kOut, kPosition},
             columns_of(in, image, sweeps, false, gradient, read), Shape{kGroup, kRead, kPosition},
             Shape{kGroup, kOut, kRead}, part);
    merge_into(Merge::kSum, total.dtype(), part.bytes(), total.bytes(), total.size());
  }
  cast(total, out);
}

void pool_gradient(Merge merge, const Array& in, const Array& gradient, std::span<const Sweep> sweeps,
                   Array& out) {
  if (in.size() == 0 || gradient.size() == 0) return fill_identity(Merge::kSum, out);
  const Array places = places_read(in, sweeps, gradient);
  const int64_t taps = places.shape()[0], windows = places.shape()[1], plane = position_count(in);
  const std::vector<double> values = in.to_doubles(), shares = gradient.to_doubles();
  const auto beats = [&](double a, double b) {
    return std::isnan(a) || (merge == Merge::kMax ? a > b : a < b);
  };
  Array total(DType::kFloat64, in.shape());
  fill_identity(Merge::kSum, total);
  for (int64_t window = 0; window < gradient.size(); ++window) {
    const int64_t first = window / windows * plane;
    int64_t best = -1;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t place = places.data<int64_t>()[tap * windows + window % windows];
      if (place >= 0 && (best < 0 || beats(values[first + place], values[best]))) best = first + place;
    }
    if (best >= 0) total.data<double>()[best] += shares[window];
  }
  cast(total, out);
}

}  // namespace shardplan::kernels
