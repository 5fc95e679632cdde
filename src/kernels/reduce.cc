// Reductions and running sums.
#include <bit>
#include <functional>

#include "kernels/arithmetic.h"
#include "kernels/convert.h"
#include "kernels/loops.h"
#include "kernels/row_folds.h"
#include "kernels/vectorised.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {
namespace {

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

// A way to fold elements into a total. step(total, error, element) takes one more, and `error` gathers what
// rounding has taken from the total, if the fold keeps track of that.
template <class ElementType, class TotalType, class Combine>
struct Fold {
  using Element = ElementType;
  using Total = TotalType;
  static constexpr bool kHasError = false;
  // In this order, max and min ask whether the element is NaN, which keeps that test out of the chain.
  static void step(Total& total, Total& /*error*/, Total x) { total = Combine{}(x, total); }
};

// There is no wider type with vectors, so float64 sums carry their error along.
struct CompensatedSum {
  using Element = double;
  using Total = double;
  static constexpr bool kHasError = true;
  static void step(double& total, double& error, double x) { add_exactly(total, error, x); }
};

template <class F>
void step_at(const Plane& plane, int64_t at, const auto& take) {
  auto* totals = static_cast<typename F::Total*>(plane.totals);
  auto* errors = static_cast<typename F::Total*>(plane.errors);
  typename F::Total total = totals[at], error = F::kHasError ? errors[at] : 0;
  take(total, error);
  totals[at] = total;
  if constexpr (F::kHasError) errors[at] = error;
}

// Each row goes into one total.
template <class F>
void fold_rows(const Plane plane) {
  const auto* values = static_cast<const typename F::Element*>(plane.values);
  for (int64_t row = 0; row < plane.rows; ++row, values += plane.width) {
    step_at<F>(plane, row, [&](auto& total, auto& error) {
      for (int64_t i = 0; i < plane.width; ++i) F::step(total, error, values[i]);
    });
  }
}

// Each column goes into one total, which takes `Rows` elements for each trip to memory.
template <class F, int64_t Rows>
void fold_columns(const Plane plane) {
  const auto* values = static_cast<const typename F::Element*>(plane.values);
  for (int64_t left = plane.rows; left >= Rows; left -= Rows, values += Rows * plane.width) {
    for (int64_t i = 0; i < plane.width; ++i) {
      step_at<F>(plane, i, [&](auto& total, auto& error) {
        for (int64_t row = 0; row < Rows; ++row) F::step(total, error, values[row * plane.width + i]);
      });
    }
  }
  if constexpr (Rows > 1)
    fold_columns<F, 1>({values, plane.rows % Rows, plane.width, plane.totals, plane.errors});
}

template <class F>
void fold_plane(const Plane& plane, bool by_rows) {
  vectorised([=] { by_rows ? fold_rows<F>(plane) : fold_columns<F, 4>(plane); });
}

struct Reducer {
  void (*fold)(const Plane& plane, bool by_rows);
  DType element;
  DType total;
  bool has_error;
};

template <class F>
constexpr Reducer kReducer = {fold_plane<F>, dtype_of<typename F::Element>(), dtype_of<typename F::Total>(),
                              F::kHasError};

// Float sums keep about twice the precision of their terms, so that millions of terms lose nothing that the
// result could show, and it hardly matters how an axis was split. Integers wrap. Float products keep their
// order, since another could overflow.
Reducer reducer_for(Merge merge, DType dtype) {
  if (merge == Merge::kBits) return kReducer<Fold<uint64_t, uint64_t, std::bit_or<>>>;
  if (merge == Merge::kProduct) {
    if (is_integer(dtype)) return kReducer<Fold<uint64_t, uint64_t, decltype(kMultiply)>>;
    return kReducer<Fold<double, double, decltype(kMultiply)>>;
  }
  return with_native_type(dtype, [&]<class Native>() {
    using T = Stored<Native>;
    if (merge == Merge::kMax) return kReducer<Fold<T, T, decltype(kMax)>>;
    if (merge == Merge::kMin) return kReducer<Fold<T, T, decltype(kMin)>>;
    if constexpr (std::is_same_v<T, double>) {
      return kReducer<CompensatedSum>;
    } else {
      return kReducer<Fold<T, std::conditional_t<std::integral<T>, T, double>, decltype(kAdd)>>;
    }
  });
}

// Reads and writes the elements as `dtype`.
void reduce_as(Merge merge, DType dtype, const Array& in, Array& out) {
  ReduceLoops loops;
  ReduceLoops::Offsets sizes = {1, 1};
  for (size_t dim = in.shape().size(); dim-- > 0;) {
    loops.add_outer(in.shape()[dim], {sizes[kIn], out.shape()[dim] == 1 ? 0 : sizes[kOut]});
    sizes = {sizes[kIn] * in.shape()[dim], sizes[kOut] * out.shape()[dim]};
  }
  // Neighbouring loops of one kind are joined, so just one of these is reduced.
  const ReduceLoops::Loop columns = loops.take_inner();
  const ReduceLoops::Loop rows = loops.take_inner();

  const Reducer reducer = reducer_for(merge, dtype);
  const bool by_rows = columns.strides[kOut] == 0;
  const bool in_vectors =
      by_rows && columns.extent >= kShortestFoldedRow && is_float(dtype) && merge != Merge::kProduct;
  const bool is_staged = dtype != reducer.element && !in_vectors;
  const int64_t width = is_staged ? std::min(columns.extent, kChunk) : columns.extent;
  const int64_t height = is_staged ? kChunk / width : rows.extent;
  const int64_t element_bytes = size_of(dtype), total_bytes = size_of(reducer.total);

  Array totals(reducer.total, {(reducer.has_error ? 2 : 1) * out.size()});
  fill_identity(merge, totals);
  ChunkBuffer buffer;
  loops.for_each([&](const auto& origin) {
    for_each_patch(origin, rows, height, columns, width, [&](const auto& at, int64_t tall, int64_t wide) {
      std::byte* into = totals.bytes() + at[kOut] * total_bytes;
      Plane plane = {in.bytes() + at[kIn] * element_bytes, tall, wide, into,
                     reducer.has_error ? into + out.size() * total_bytes : nullptr};
      if (in_vectors) return fold_float_rows(merge, dtype, plane);
      plane.values = buffer.view_as(reducer.element, dtype, plane.values, tall * wide);
      reducer.fold(plane, by_rows);
    });
  });

  if (reducer.has_error) {
    // The error of an infinite sum is NaN.
    auto* sums = totals.data<double>();
    for (int64_t i = 0; i < out.size(); ++i)
      sums[i] += std::isfinite(sums[out.size() + i]) ? sums[out.size() + i] : 0;
  }
  convert(reducer.total, totals.bytes(), dtype, out.bytes(), out.size());
}

DType unsigned_dtype_like(DType dtype) {
  for (const DType candidate : {DType::kUInt8, DType::kUInt16, DType::kUInt32}) {
    if (size_of(candidate) == size_of(dtype)) return candidate;
  }
  return DType::kUInt64;
}

// Running sums are kept in a wider type too.
template <class T>
using Total = std::conditional_t<std::is_same_v<T, float>, double,
                                 std::conditional_t<std::is_same_v<T, double>, long double, Wrapping<T>>>;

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
  if (in.size() == 0) return fill_identity(merge, out);
  const DType dtype = in.dtype();
  if (dtype == DType::kBool)
    merge = merge == Merge::kProduct || merge == Merge::kMin ? Merge::kMin : Merge::kMax;
  reduce_as(merge, merge == Merge::kBits || dtype == DType::kBool ? unsigned_dtype_like(dtype) : dtype, in,
            out);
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
