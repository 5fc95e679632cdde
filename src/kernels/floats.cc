// Highway compiles this file once for each instruction set.

// The processor overlaps the long chains of neighbouring vectors only if their instructions alternate.
#if !defined(__clang__) && !defined(HWY_TARGET_INCLUDE)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "kernels/floats.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/floats.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/math-inl.h"
#include "kernels/storage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardplan::kernels::HWY_NAMESPACE {

template <class T>
struct Arithmetic {
  using V = hn::Vec<hn::ScalableTag<T>>;
  static HWY_INLINE V same(V x) { return x; }
  static HWY_INLINE V add(V a, V b) { return hn::Add(a, b); }
  static HWY_INLINE V sub(V a, V b) { return hn::Sub(a, b); }
  static HWY_INLINE V mul(V a, V b) { return hn::Mul(a, b); }
  static HWY_INLINE V div(V a, V b) { return hn::Div(a, b); }
};

// Loops that apply Op to vectors. The longer its chain of instructions, the more `Vectors` must be under way.
template <auto Op, class In, class Out = In, int64_t Vectors = 4>
class Map {
 public:
  static void loop(const void* const* operands, void* result, int64_t count) {
    const auto* a = static_cast<const In*>(operands[0]);
    const auto* b = static_cast<const In*>(operands[kIsUnary ? 0 : 1]);
    auto* out = static_cast<Out*>(result);
    const int64_t rest = count % kStep;
    const int64_t whole = count - rest;
    whole_steps(a, b, out, whole);
    if (rest == 0) return;
    // The last elements are padded to a step, so that the very same instructions compute them.
    std::array<In, kStep> last_a{}, last_b{};
    std::array<Out, kStep> last_out;
    std::copy_n(a + whole, rest, last_a.begin());
    if (!kIsUnary) std::copy_n(b + whole, rest, last_b.begin());
    whole_steps(last_a.data(), last_b.data(), last_out.data(), kStep);
    std::copy_n(last_out.begin(), rest, out + whole);
  }

  static constexpr FloatLoops loops() {
    if constexpr (kIsUnary) {
      return {loop, nullptr};
    } else {
      return {loop, row_loop};
    }
  }

 private:
  using Tag = hn::ScalableTag<Lane<In>>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());
  static constexpr int64_t kVectors = kLanes > 1 ? Vectors : 1;
  static constexpr int64_t kStep = kVectors * kLanes;
  static constexpr bool kIsUnary = std::is_invocable_v<decltype(Op), hn::Vec<Tag>>;

  static void row_loop(const void* const* operands, void* result, int64_t rows, int64_t width) {
    const Tag d;
    const auto* a = static_cast<const In*>(operands[0]);
    const auto* column = static_cast<const In*>(operands[1]);
    auto* out = static_cast<Out*>(result);
    for (int64_t row = 0; row < rows; ++row, a += width, out += width) {
      const auto b = hn::Set(d, hn::GetLane(load(hn::CappedTag<Lane<In>, 1>(), column + row)));
      // The last vector overlaps the one before, so it is read before that is overwritten.
      const auto last = Op(load(d, a + width - kLanes), b);
#pragma GCC unroll 2
      for (int64_t i = 0; i < width - kLanes; i += kLanes) store(Op(load(d, a + i), b), d, out + i);
      store(last, d, out + width - kLanes);
    }
  }

  static HWY_NOINLINE void whole_steps(const In* a, const In* b, Out* out, int64_t count) {
    const Tag d;
    for (int64_t done = 0; done < count; done += kStep) {
      std::array<hn::Vec<Tag>, kVectors> results;
#pragma GCC unroll 8
      for (int64_t i = 0; i < kVectors; ++i) {
        if constexpr (kIsUnary) {
          results[i] = Op(load(d, a + done + i * kLanes));
        } else {
          results[i] = Op(load(d, a + done + i * kLanes), load(d, b + done + i * kLanes));
        }
      }
#pragma GCC unroll 8
      for (int64_t i = 0; i < kVectors; ++i) store(results[i], d, out + done + i * kLanes);
    }
  }
};

// In the order of FloatOp.
template <class T, class A = Arithmetic<Lane<T>>, class M = Math<Lane<T>>>
constexpr std::array kLoops = {
    Map<A::add, T>::loops(),      Map<A::sub, T>::loops(),     Map<A::mul, T>::loops(),
    Map<A::div, T>::loops(),      Map<M::exp, T>::loops(),     Map<M::log, T>::loops(),
    Map<M::tanh, T>::loops(),     Map<M::sigmoid, T>::loops(), Map<M::erf, T, T, 6>::loops(),
    Map<M::softplus, T>::loops(), Map<M::sin, T>::loops(),     Map<M::cos, T>::loops()};

FloatLoops find_loops(FloatOp op, DType dtype) {
  return with_float_type(dtype, [op]<class T>() { return kLoops<T>[static_cast<size_t>(op)]; });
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

HWY_EXPORT(find_loops);
HWY_EXPORT(widen);
HWY_EXPORT(narrow);

FloatLoops float_loops(FloatOp op, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_loops)(op, dtype); }

void widen_halves(DType half, const void* from, float* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(widen)(half, from, to, count);
}

void narrow_to_halves(DType half, const float* from, void* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(narrow)(half, from, to, count);
}

}  // namespace shardplan::kernels
#endif
