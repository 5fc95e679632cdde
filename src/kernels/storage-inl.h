// Reads and writes vectors of any float dtype. 16-bit floats are computed as float32.
// Highway includes this file once for each instruction set, hence the guard that toggles.
#if defined(SHARDPLAN_KERNELS_STORAGE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDPLAN_KERNELS_STORAGE_INL_H
#undef SHARDPLAN_KERNELS_STORAGE_INL_H
#else
#define SHARDPLAN_KERNELS_STORAGE_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <limits>

#include "kernels/float16.h"
#include "shardplan/layout/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace shardplan::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Lane = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class Action>
auto with_float_type(DType dtype, const Action& action) {
  if (dtype == DType::kFloat16) return action.template operator()<hwy::float16_t>();
  if (dtype == DType::kBFloat16) return action.template operator()<hwy::bfloat16_t>();
  if (dtype == DType::kFloat32) return action.template operator()<float>();
  return action.template operator()<double>();
}

// Elsewhere Highway emulates float16, and neither rounds nor keeps infinities and NaN.
inline constexpr bool kHasFloat16 = (HWY_TARGET & (HWY_AVX2 | HWY_AVX3 | HWY_AVX3_DL | HWY_NEON)) != 0;

template <class D, class T>
HWY_INLINE hn::Vec<D> load(D d, const T* from) {
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<hn::TFromD<D>, double>) {
    return hn::PromoteTo(d, load(hn::Rebind<float, D>(), from));
  } else if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from));
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::Rebind<uint32_t, D>(), bits)));
  } else if constexpr (kHasFloat16) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), from));
  } else {
    std::array<float, hn::MaxLanes(D())> lanes;
    for (size_t i = 0; i < lanes.size(); ++i)
      lanes[i] = from_float16(reinterpret_cast<const uint16_t*>(from)[i]);
    return hn::LoadU(d, lanes.data());
  }
}

template <class D, class T>
HWY_INLINE void store(hn::Vec<D> x, D d, T* to) {
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    hn::StoreU(x, d, to);
  } else if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
    // Rounds to nearest even, where Highway's conversion truncates.
    const hn::Rebind<uint32_t, D> wide;
    const hn::Rebind<uint16_t, D> narrow;
    const auto bits = hn::BitCast(
        wide, hn::IfThenElse(hn::IsNaN(x), hn::Set(d, std::numeric_limits<float>::quiet_NaN()), x));
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(wide, 1));
    const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(wide, 0x7fff)), odd));
    hn::StoreU(hn::DemoteTo(narrow, hn::BitCast(hn::Rebind<int32_t, D>(), rounded)), narrow,
               reinterpret_cast<uint16_t*>(to));
  } else if constexpr (kHasFloat16) {
    hn::StoreU(hn::DemoteTo(hn::Rebind<T, D>(), x), hn::Rebind<T, D>(), to);
  } else {
    std::array<float, hn::MaxLanes(D())> lanes;
    hn::StoreU(x, d, lanes.data());
    for (size_t i = 0; i < lanes.size(); ++i) reinterpret_cast<uint16_t*>(to)[i] = to_float16(lanes[i]);
  }
}

}  // namespace shardplan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
