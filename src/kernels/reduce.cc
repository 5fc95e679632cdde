// Reductions and running sums.
#include <bit>
#include <functional>

#include "kernels/arithmetic.h"
#include "kernels/convert.h"
#include "kernels/loops.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {
namespace {

// Sums are kept in a wider type, so that millions of terms lose nothing that the result could show, and it
// hardly matters how an axis was split. Integers wrap.
template <class T>
using Total = std::conditional_t<std::is_same_v<T, float>, double,
                                 std::conditional_t<std::is_same_v<T, double>, long double, Wrapping<T>>>;

// Strides count elements.
using ReduceLoops = LoopNest<2>;
enum Operand { kIn, kOut };

double identity_of(Merge merge, DType dtype) {
  // Infinities convert to an integer dtype's limits.
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (merge == Merge::kMin) return kInfinity;
  if (merge == Merge::kMax && dtype != DType::kBool) return -kInfinity;
  return merge == Merge::kProduct ? 1 : 0;
}

template <class Accumulator, class T, class Combine>
Accumulator fold(Accumulator result, const T* values, int64_t count, Combine combine) {
  // Independent lanes, since each step of a single chain would wait for the last.
  constexpr int64_t kLanes = sizeof(Accumulator) > 8 ? 4 : 16;
  int64_t done = 0;
  if (count >= 2 * kLanes) {
    std::array<Accumulator, kLanes> lanes;
    std::copy_n(values, kLanes, lanes.begin());
    for (done = kLanes; done + kLanes <= count; done += kLanes) {
      for (int64_t i = 0; i < kLanes; ++i) lanes[i] = combine(lanes[i], Accumulator(values[done + i]));
    }
    for (const Accumulator lane : lanes) result = combine(result, lane);
  }
  for (; done < count; ++done) result = combine(result, Accumulator(values[done]));
  return result;
}

// Reads and writes the elements as `dtype`. `out` holds the identity beforehand.
template <class T, class Accumulator, class Combine>
void reduce_as(DType dtype, const Array& in, Array& out, Combine combine) {
  ReduceLoops loops;
  ReduceLoops::Offsets sizes = {1, 1};
  for (size_t dim = in.shape().size(); dim-- > 0;) {
    loops.add_outer(in.shape()[dim], {sizes[kIn], out.shape()[dim] == 1 ? 0 : sizes[kOut]});
    sizes = {sizes[kIn] * in.shape()[dim], sizes[kOut] * out.shape()[dim]};
  }
  const ReduceLoops::Loop columns = loops.take_inner();
  const ReduceLoops::Loop rows = loops.take_inner();
  const int64_t width = std::min(columns.extent, kChunk);

  T identity;
  convert(dtype, out.bytes(), dtype_of<T>(), &identity, 1);
  std::vector<Accumulator> results(out.size(), identity);
  ChunkBuffer buffer;
  loops.for_each([&](const auto& origin) {
    for_each_patch(origin, rows, kChunk / width, columns, width,
                   [&](const auto& at, int64_t tall, int64_t wide) {
                     const std::byte* chunk = in.bytes() + at[kIn] * size_of(dtype);
                     const auto* values =
                         static_cast<const T*>(buffer.view_as(dtype_of<T>(), dtype, chunk, tall * wide));
                     for (int64_t row = 0; row < tall; ++row, values += wide) {
                       Accumulator* into = &results[at[kOut] + row * rows.strides[kOut]];
                       if (columns.strides[kOut] == 0) {
                         *into = fold(*into, values, wide, combine);
                       } else {
                         for (int64_t i = 0; i < wide; ++i)
                           into[i] = combine(into[i], Accumulator(values[i]));
                       }
                     }
                   });
  });

  for (int64_t done = 0; done < out.size(); done += kChunk) {
    const int64_t count = std::min(kChunk, out.size() - done);
    std::copy_n(&results[done], count, reinterpret_cast<T*>(buffer.bytes));
    convert(dtype_of<T>(), buffer.bytes, dtype, out.bytes() + done * size_of(dtype), count);
  }
}

DType unsigned_dtype_like(DType dtype) {
  for (const DType candidate : {DType::kUInt8, DType::kUInt16, DType::kUInt32}) {
    if (size_of(candidate) == size_of(dtype)) return candidate;
  }
  return DType::kUInt64;
}

// `in` and `out` may be the same.
template <class T>
void running_sums(const T* in, const Lines& lines, bool exclusive, bool reverse, const T* carry, T* out) {
  const auto step = [&](Total<T>& total, int64_t at) {
    const Total<T> before = total;
    total += static_cast<Total<T>>(in[at]);
    out[at] = static_cast<T>(exclusive ? before : total);
  };
  const int64_t stride = reverse ? -lines.inner : lines.inner;
  std::vector<Total<T>> totals(lines.inner);
  for (int64_t slab = 0; slab < lines.outer; ++slab) {
    for (int64_t i = 0; i < lines.inner; ++i)
      totals[i] = carry != nullptr ? carry[slab * lines.inner + i] : T{0};
    const int64_t start = (slab * lines.extent + (reverse ? lines.extent - 1 : 0)) * lines.inner;
    if (lines.inner == 1) {  // A lone total can stay in a register.
      Total<T> total = totals[0];
      for (int64_t row = 0; row < lines.extent; ++row) step(total, start + row * stride);
      continue;
    }
    for (int64_t row = 0; row < lines.extent; ++row) {
      for (int64_t i = 0; i < lines.inner; ++i) step(totals[i], start + row * stride + i);
    }
  }
}

}  // namespace

void fill_identity(Merge merge, Array& out) {
  const double identity = identity_of(merge, out.dtype());
  with_bits_type(out.dtype(), [&]<class Bits>() {
    alignas(Bits) std::array<std::byte, sizeof(Bits)> bits;
    convert(DType::kFloat64, &identity, out.dtype(), bits.data(), 1);
    std::fill_n(out.data<Bits>(), out.size(), std::bit_cast<Bits>(bits));
  });
}

void reduce(Merge merge, const Array& in, Array& out) {
  fill_identity(merge, out);
  if (in.size() == 0) return;
  const DType dtype = in.dtype();
  if (merge == Merge::kBits) {
    return reduce_as<uint64_t, uint64_t>(unsigned_dtype_like(dtype), in, out, std::bit_or{});
  }
  with_compute_type(dtype, [&]<class T>() {
    using Extreme = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    if (merge == Merge::kSum) return reduce_as<T, Total<T>>(dtype, in, out, kAdd);
    if (merge == Merge::kProduct) return reduce_as<T, Total<T>>(dtype, in, out, kMultiply);
    if (merge == Merge::kMax) return reduce_as<T, Extreme>(dtype, in, out, kMax);
    reduce_as<T, Extreme>(dtype, in, out, kMin);
  });
}

void cumsum(const Array& in, int axis, bool exclusive, bool reverse, const Array* carry, Array& out) {
  if (in.size() == 0) return;
  const DType wide = compute_dtype(in.dtype());
  if (wide != in.dtype()) {
    Array sums = converted(in, wide);
    const Array wide_carry = carry != nullptr ? converted(*carry, wide) : Array();
    cumsum(sums, axis, exclusive, reverse, carry != nullptr ? &wide_carry : nullptr, sums);
    return cast(sums, out);
  }
  with_compute_type(wide, [&]<class T>() {
    running_sums(in.data<T>(), Lines(in.shape(), axis), exclusive, reverse,
                 carry != nullptr ? carry->data<T>() : nullptr, out.data<T>());
  });
}

}  // namespace shardplan::kernels
