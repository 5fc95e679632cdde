// Highway compiles this file once for each instruction set.
#include "kernels/floats.h"

#include <Eigen/Core>
#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/floats.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardplan::kernels::HWY_NAMESPACE {

// How a vector is read from and written to elements of type T. 16-bit floats are computed as float32.
template <class T>
struct Storage {
  using Lane = T;
  using Tag = hn::ScalableTag<T>;
  static HWY_INLINE hn::Vec<Tag> load(const T* from) { return hn::LoadU(Tag(), from); }
  static HWY_INLINE void store(hn::Vec<Tag> x, T* to) { hn::StoreU(x, Tag(), to); }
};

template <>
struct Storage<hwy::float16_t> : Storage<float> {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  // Highway's emulation neither rounds nor keeps infinities.
  static HWY_INLINE hn::Vec<Tag> load(const hwy::float16_t* from) {
    std::array<float, hn::MaxLanes(Tag())> lanes;
    std::copy_n(reinterpret_cast<const Eigen::half*>(from), lanes.size(), lanes.begin());
    return hn::LoadU(Tag(), lanes.data());
  }
  static HWY_INLINE void store(hn::Vec<Tag> x, hwy::float16_t* to) {
    std::array<float, hn::MaxLanes(Tag())> lanes;
    hn::StoreU(x, Tag(), lanes.data());
    for (size_t i = 0; i < lanes.size(); ++i) reinterpret_cast<Eigen::half*>(to)[i] = Eigen::half(lanes[i]);
  }
#else
  using Narrow = hn::Rebind<hwy::float16_t, Tag>;
  static HWY_INLINE hn::Vec<Tag> load(const hwy::float16_t* from) {
    return hn::PromoteTo(Tag(), hn::LoadU(Narrow(), from));
  }
  static HWY_INLINE void store(hn::Vec<Tag> x, hwy::float16_t* to) {
    hn::StoreU(hn::DemoteTo(Narrow(), x), Narrow(), to);
  }
#endif
};

template <>
struct Storage<hwy::bfloat16_t> : Storage<float> {
  using Wide = hn::Rebind<uint32_t, Tag>;
  using Narrow = hn::Rebind<uint16_t, Tag>;
  static HWY_INLINE hn::Vec<Tag> load(const hwy::bfloat16_t* from) {
    const auto bits = hn::LoadU(Narrow(), reinterpret_cast<const uint16_t*>(from));
    return hn::BitCast(Tag(), hn::ShiftLeft<16>(hn::PromoteTo(Wide(), bits)));
  }
  // Rounds to nearest even, where Highway's conversion truncates.
  static HWY_INLINE void store(hn::Vec<Tag> x, hwy::bfloat16_t* to) {
    const auto bits = hn::BitCast(
        Wide(), hn::IfThenElse(hn::IsNaN(x), hn::Set(Tag(), std::numeric_limits<float>::quiet_NaN()), x));
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Wide(), 1));
    const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(Wide(), 0x7fff)), odd));
    hn::StoreU(hn::DemoteTo(Narrow(), hn::BitCast(hn::RebindToSigned<Wide>(), rounded)), Narrow(),
               reinterpret_cast<uint16_t*>(to));
  }
};

template <class T>
struct Arithmetic {
  using V = hn::Vec<hn::ScalableTag<T>>;
  static HWY_INLINE V same(V x) { return x; }
  static HWY_INLINE V add(V a, V b) { return hn::Add(a, b); }
  static HWY_INLINE V sub(V a, V b) { return hn::Sub(a, b); }
  static HWY_INLINE V mul(V a, V b) { return hn::Mul(a, b); }
  static HWY_INLINE V div(V a, V b) { return hn::Div(a, b); }
};

// An ElementLoop that applies Op to vectors.
template <auto Op, class In, class Out = In>
class Map {
 public:
  static void loop(const void* const* operands, void* result, int64_t count) {
    const auto* a = static_cast<const In*>(operands[0]);
    const auto* b = static_cast<const In*>(operands[kIsUnary ? 0 : 1]);
    auto* out = static_cast<Out*>(result);
    const int64_t rest = count % kLanes;
    const int64_t whole = count - rest;
    whole_vectors(a, b, out, whole);
    if (rest == 0) return;
    // The last elements are padded to a vector, so that the very same instructions compute them.
    std::array<In, kLanes> last_a{}, last_b{};
    std::array<Out, kLanes> last_out;
    std::copy_n(a + whole, rest, last_a.begin());
    if (!kIsUnary) std::copy_n(b + whole, rest, last_b.begin());
    whole_vectors(last_a.data(), last_b.data(), last_out.data(), kLanes);
    std::copy_n(last_out.begin(), rest, out + whole);
  }

 private:
  using Tag = typename Storage<In>::Tag;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());
  static constexpr bool kIsUnary = std::is_invocable_v<decltype(Op), hn::Vec<Tag>>;

  static HWY_NOINLINE void whole_vectors(const In* a, const In* b, Out* out, int64_t count) {
    for (int64_t i = 0; i < count; i += kLanes) {
      if constexpr (kIsUnary) {
        Storage<Out>::store(Op(Storage<In>::load(a + i)), out + i);
      } else {
        Storage<Out>::store(Op(Storage<In>::load(a + i), Storage<In>::load(b + i)), out + i);
      }
    }
  }
};

// In the order of FloatOp.
template <class T, class A = Arithmetic<typename Storage<T>::Lane>, class M = Math<typename Storage<T>::Lane>>
constexpr std::array kLoops = {Map<A::add, T>::loop,      Map<A::sub, T>::loop,     Map<A::mul, T>::loop,
                               Map<A::div, T>::loop,      Map<M::exp, T>::loop,     Map<M::log, T>::loop,
                               Map<M::tanh, T>::loop,     Map<M::sigmoid, T>::loop, Map<M::erf, T>::loop,
                               Map<M::softplus, T>::loop, Map<M::sin, T>::loop,     Map<M::cos, T>::loop};

ElementLoop find_loop(FloatOp op, DType dtype) {
  const auto row = static_cast<size_t>(op);
  if (dtype == DType::kFloat16) return kLoops<hwy::float16_t>[row];
  if (dtype == DType::kBFloat16) return kLoops<hwy::bfloat16_t>[row];
  return dtype == DType::kFloat32 ? kLoops<float>[row] : kLoops<double>[row];
}

template <class From, class To>
constexpr ElementLoop kConversion = Map<Arithmetic<float>::same, From, To>::loop;

void widen(DType half, const void* from, float* to, int64_t count) {
  (half == DType::kFloat16 ? kConversion<hwy::float16_t, float>
                           : kConversion<hwy::bfloat16_t, float>)(&from, to, count);
}

void narrow(DType half, const void* from, void* to, int64_t count) {
  (half == DType::kFloat16 ? kConversion<float, hwy::float16_t>
                           : kConversion<float, hwy::bfloat16_t>)(&from, to, count);
}

}  // namespace shardplan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardplan::kernels {

HWY_EXPORT(find_loop);
HWY_EXPORT(widen);
HWY_EXPORT(narrow);

ElementLoop float_loop(FloatOp op, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_loop)(op, dtype); }

void widen_halves(DType half, const void* from, float* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(widen)(half, from, to, count);
}

void narrow_to_halves(DType half, const float* from, void* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(narrow)(half, from, to, count);
}

}  // namespace shardplan::kernels
#endif
