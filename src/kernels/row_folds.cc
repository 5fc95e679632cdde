// Highway compiles this file once for each instruction set.
#include "kernels/row_folds.h"

#include <algorithm>

#include "kernels/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/row_folds.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/storage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardplan::kernels::HWY_NAMESPACE {

// One core draws more from memory when it reads several distant rows in step.
constexpr int64_t kStreams = 4;
constexpr int64_t kElementsAhead = 128;
constexpr int64_t kBlock = 128;

using Doubles = hn::ScalableTag<double>;

// A sum in each lane. Multiplying by one is exact, and moves an addition to a unit that would be idle.
template <bool HasError>
struct Sum {
  using V = hn::Vec<Doubles>;
  V total;
  V error;

  HWY_INLINE void add(V x) {
    const V one = hn::Set(Doubles(), 1);
    if constexpr (HasError) {  // As add_exactly does.
      const V sum = hn::Add(total, x);
      const V taken = hn::Sub(sum, total);
      const V lost_of_x = hn::NegMulAdd(taken, one, x);
      const V lost_of_total = hn::Sub(total, hn::NegMulAdd(taken, one, sum));
      error = hn::Add(error, hn::MulAdd(lost_of_total, one, lost_of_x));
      total = sum;
    } else {
      total = hn::MulAdd(x, one, total);
    }
  }
};

// Sums `Rows` rows that are `gap` rows apart. Each is added in the same order, however many there are.
template <class T, int64_t Rows>
HWY_INLINE void sum_in_step(const Plane& plane, int64_t first_row, int64_t gap) {
  constexpr bool kHasError = std::is_same_v<T, double>;
  constexpr int64_t kLanes = hn::MaxLanes(Doubles());
  // Each step of a single chain would wait for the last.
  constexpr int64_t kChains = kHasError ? 1 : 2;
  const Doubles d;
  const auto values = [&](int64_t i) {
    return static_cast<const T*>(plane.values) + (first_row + i * gap) * plane.width;
  };
  std::array<Sum<kHasError>, Rows * kChains> sums;
  for (auto& sum : sums) sum = {hn::Zero(d), hn::Zero(d)};
  const auto add_step = [&](const auto& row, int64_t at) HWY_ATTR {
#pragma GCC unroll 8
    for (int64_t i = 0; i < Rows * kChains; ++i)
      sums[i].add(load(d, row(i / kChains) + at + i % kChains * kLanes));
  };
  int64_t done = 0;
  // Floats become doubles faster from memory than from a register, so 16-bit ones are widened by blocks.
  for (; sizeof(T) == 2 && done + kBlock <= plane.width; done += kBlock) {
    const hn::ScalableTag<Lane<T>> wide;
    alignas(64) std::array<std::array<Lane<T>, kBlock>, Rows> block;
#pragma GCC unroll 2
    for (int64_t at = 0; at < kBlock; at += hn::MaxLanes(wide)) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < Rows; ++i) hn::Store(load(wide, values(i) + done + at), wide, &block[i][at]);
    }
#pragma GCC unroll 1
    for (int64_t at = 0; at < kBlock; at += kChains * kLanes)
      add_step([&](int64_t i) { return block[i].data(); }, at);
  }
  // With so much work on each vector, the processor does not reach the next loads in time.
  for (; kHasError && done + 2 * kLanes <= plane.width; done += 2 * kLanes) {
    for (int64_t i = 0; i < Rows; ++i) __builtin_prefetch(values(i) + done + kElementsAhead);
    add_step(values, done);
    add_step(values, done + kLanes);
  }
  for (; done + kChains * kLanes <= plane.width; done += kChains * kLanes) add_step(values, done);
#pragma GCC unroll 4
  for (int64_t i = 0; i < Rows; ++i) {
    Sum<kHasError> sum = sums[i * kChains];
    if constexpr (kChains > 1) sum.add(sums[i * kChains + 1].total);
    if (done + kLanes <= plane.width) sum.add(load(d, values(i) + done));
    // The last vector overlaps the one before.
    const auto is_counted = hn::FirstN(d, kLanes - plane.width % kLanes);
    sum.add(hn::IfThenZeroElse(is_counted, load(d, values(i) + plane.width - kLanes)));

    double& total = static_cast<double*>(plane.totals)[first_row + i * gap];
    if constexpr (kHasError) {
      double& error = static_cast<double*>(plane.errors)[first_row + i * gap];
      std::array<double, kLanes> lanes;
      hn::StoreU(sum.total, d, lanes.data());
      for (const double lane : lanes) add_exactly(total, error, lane);
      error += hn::GetLane(hn::SumOfLanes(d, sum.error));
    } else {
      total += hn::GetLane(hn::SumOfLanes(d, sum.total));
    }
  }
}

template <class T>
void sum_rows(const Plane plane) {
  const int64_t share = plane.rows / kStreams;
  for (int64_t row = 0; row < share; ++row) sum_in_step<T, kStreams>(plane, row, share);
  for (int64_t row = kStreams * share; row < plane.rows; ++row) sum_in_step<T, 1>(plane, row, 0);
}

template <bool IsMax, class V>
HWY_INLINE V extreme(V a, V b) {
  return IsMax ? hn::Max(a, b) : hn::Min(a, b);
}

// Meeting an element twice changes nothing, so the last vectors overlap.
template <class T, bool IsMax>
void extremes_of_rows(const Plane plane) {
  using Tag = hn::CappedTag<Lane<T>, kShortestFoldedRow>;
  constexpr int64_t kLanes = hn::MaxLanes(Tag());
  constexpr int64_t kChains = 4;
  const Tag d;
  const auto* values = static_cast<const T*>(plane.values);
  for (int64_t row = 0; row < plane.rows; ++row, values += plane.width) {
    auto best = load(d, values + plane.width - kLanes);
    // The processor's extremes cannot be trusted with NaN.
    auto met_nan = hn::IsNaN(best);
    int64_t done = 0;
    for (; done + kChains * kLanes <= plane.width; done += kChains * kLanes) {
      std::array<hn::Vec<Tag>, kChains> x;
      for (int64_t i = 0; i < kChains; ++i) x[i] = load(d, values + done + i * kLanes);
      met_nan = hn::Or(met_nan, hn::Or(hn::Or(hn::IsNaN(x[0]), hn::IsNaN(x[1])),
                                       hn::Or(hn::IsNaN(x[2]), hn::IsNaN(x[3]))));
      best = extreme<IsMax>(best, extreme<IsMax>(extreme<IsMax>(x[0], x[1]), extreme<IsMax>(x[2], x[3])));
    }
    for (; done + kLanes < plane.width; done += kLanes) {
      const auto x = load(d, values + done);
      met_nan = hn::Or(met_nan, hn::IsNaN(x));
      best = extreme<IsMax>(best, x);
    }
    const Lane<T> found = hn::AllFalse(d, met_nan)
                              ? hn::GetLane(IsMax ? hn::MaxOfLanes(d, best) : hn::MinOfLanes(d, best))
                              : std::numeric_limits<Lane<T>>::quiet_NaN();
    Lane<T>& total = static_cast<Lane<T>*>(plane.totals)[row];
    total = IsMax ? kMax(total, found) : kMin(total, found);
  }
}

void fold_rows(Merge merge, DType dtype, const Plane& plane) {
  with_float_type(dtype, [&]<class T>() {
    if (merge == Merge::kSum) return sum_rows<T>(plane);
    merge == Merge::kMax ? extremes_of_rows<T, true>(plane) : extremes_of_rows<T, false>(plane);
  });
}

}  // namespace shardplan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardplan::kernels {

HWY_EXPORT(fold_rows);

void fold_float_rows(Merge merge, DType dtype, const Plane& plane) {
  HWY_DYNAMIC_DISPATCH(fold_rows)(merge, dtype, plane);
}

}  // namespace shardplan::kernels
#endif
