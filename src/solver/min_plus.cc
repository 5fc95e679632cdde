#include "solver/min_plus.h"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "solver/min_plus.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardplan::solver::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Three vectors of columns at a time. Near the end they overlap, which a minimum does not mind.
template <class Tag>
HWY_INLINE void min_plus_in(Tag tag, const double* table, std::span<const int> rows, const double* in,
                            std::span<double> out) {
  const size_t lanes = hn::Lanes(tag);
  const size_t last = out.size() - lanes;
  for (size_t column = 0; column < out.size(); column += 3 * lanes) {
    const size_t a = std::min(column, last);
    const size_t b = std::min(column + lanes, last);
    const size_t c = std::min(column + 2 * lanes, last);
    auto least_a = hn::Set(tag, std::numeric_limits<double>::infinity());
    auto least_b = least_a;
    auto least_c = least_a;
    for (const int row : rows) {
      const double* costs = table + row * out.size();
      const auto base = hn::Set(tag, in[row]);
      least_a = hn::Min(least_a, hn::Add(base, hn::LoadU(tag, costs + a)));
      least_b = hn::Min(least_b, hn::Add(base, hn::LoadU(tag, costs + b)));
      least_c = hn::Min(least_c, hn::Add(base, hn::LoadU(tag, costs + c)));
    }
    hn::StoreU(least_a, tag, &out[a]);
    hn::StoreU(least_b, tag, &out[b]);
    hn::StoreU(least_c, tag, &out[c]);
  }
}

void min_plus_kernel(const double* table, std::span<const int> rows, const double* in,
                     std::span<double> out) {
  const hn::CappedTag<double, 4> wide;
  if (out.size() >= hn::Lanes(wide)) {
    min_plus_in(wide, table, rows, in, out);
  } else {
    min_plus_in(hn::CappedTag<double, 1>(), table, rows, in, out);
  }
}

}  // namespace shardplan::solver::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardplan::solver {

HWY_EXPORT(min_plus_kernel);

void min_plus(const double* table, std::span<const int> rows, const double* in, std::span<double> out) {
  HWY_DYNAMIC_DISPATCH(min_plus_kernel)(table, rows, in, out);
}

}  // namespace shardplan::solver
#endif
