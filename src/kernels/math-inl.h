// Transcendental functions on vectors of float or double. No lane's result depends on its neighbours.
// Highway includes this file once for each instruction set, hence the guard that toggles.
#if defined(SHARDPLAN_KERNELS_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDPLAN_KERNELS_MATH_INL_H
#undef SHARDPLAN_KERNELS_MATH_INL_H
#else
#define SHARDPLAN_KERNELS_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

HWY_BEFORE_NAMESPACE();
namespace shardplan::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class T>
struct Constants;

// A constant in parts is their sum. All but the last are short, so that their multiples are exact.
// The polynomials are minimax fits, weighted by their effect on the result: kExp of (exp(x) - 1 - x) / x^2
// within log(2) / 2 of zero, and kLogErfc of 1 + log(erfc(x)) / x up to kErfIsOne.
template <>
struct Constants<float> {
  static constexpr std::array kLn2 = {0x1.62e4p-1F, 0x1.7f7d1cp-20F};
  static constexpr std::array kHalfPi = {0x1.92p0F, 0x1.fb4p-12F, 0x1.444p-24F, 0x1.68cp-39F,
                                         0x1.1a6264p-54F};
  static constexpr float kLargestAngle = 8192, kExpIsNormal = 86, kExpIsZero = -104, kErfIsOne = 4;
  static constexpr int kLogTerms = 4, kSinTerms = 4, kCosTerms = 5;
  static constexpr std::array kExp = {0.499999981F, 0.166665431F, 0.0416672037F, 0.00836658794F,
                                      0.00138823777F};
  static constexpr std::array kLogErfc = {-0.12837921F,    -0.636616499F,    -0.102814386F,
                                          0.0193216157F,   -0.000205525214F, -0.00125192591F,
                                          0.000381080823F, -4.07214541e-05F};
};

template <>
struct Constants<double> {
  static constexpr std::array kLn2 = {0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
  static constexpr std::array kHalfPi = {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                         0x1.b839a252049c1p-104};
  static constexpr double kLargestAngle = 1 << 20, kExpIsNormal = 707, kExpIsZero = -746, kErfIsOne = 6;
  static constexpr int kLogTerms = 9, kSinTerms = 7, kCosTerms = 8;
  static constexpr std::array kExp = {0.50000000000000056,    0.16666666666666599,    0.041666666666574724,
                                      0.0083333333333827468,  0.0013888888932132287,  0.00019841269734440542,
                                      2.4801504651837129e-05, 2.7557393182371318e-06, 2.7626271402167998e-07,
                                      2.5058493099241828e-08};
  static constexpr std::array kLogErfc = {
      -0.12837916709551257,    -0.6366197723676118,     -0.10277260330004623,    0.019128446962760469,
      0.0002091952338074338,   -0.0016962105544344392,  0.00059014692618334936,  -2.5955573105058081e-05,
      -6.4289146945716372e-05, 2.9322009874431688e-05,  -2.7937953963072553e-06, -3.566853222995628e-06,
      2.4315737820636758e-06,  -8.5485842434542482e-07, 1.7467246878585485e-07,  -8.6010544345935282e-09,
      -7.7113780062869946e-09, 3.1362043384575177e-09,  -6.7805978642868703e-10, 9.5086000435642614e-11,
      -8.6855610209232147e-12, 4.7353877532086098e-13,  -1.1750739136561139e-14};
};

// 1 / first!, 1 / (first + 2)! and so on.
template <class T, int Terms>
constexpr std::array<T, Terms> inverse_factorials(int first) {
  std::array<T, Terms> terms;
  double factorial = 1;
  for (int i = 0, n = 1; i < Terms; ++i) {
    for (; n <= first + 2 * i; ++n) factorial *= n;
    terms[i] = static_cast<T>(1 / factorial);
  }
  return terms;
}

// 2/3, 2/5 and so on.
template <class T, int Terms>
constexpr std::array<T, Terms> atanh_terms() {
  std::array<T, Terms> terms;
  for (int i = 0; i < Terms; ++i) terms[i] = T{2} / static_cast<T>(2 * i + 3);
  return terms;
}

template <class T>
class Math {
 public:
  using Tag = hn::ScalableTag<T>;
  using V = hn::Vec<Tag>;

  static HWY_INLINE V exp(V x) {
    if (HWY_LIKELY(hn::AllTrue(Tag(), hn::Lt(hn::Abs(x), all(C::kExpIsNormal))))) {
      const auto [n, rest] = split_exp(x);
      return hn::Mul(power_of_two(n), hn::Add(rest, all(1)));
    }
    // The power of two may be out of range, so it is applied in halves. Lanes that vanish are kept out of
    // it, since underflow is slow and masked softmaxes are full of them.
    const auto vanishes = hn::Lt(x, all(C::kExpIsZero));
    const auto [n, rest] = split_exp(hn::IfThenZeroElse(vanishes, at_most(x, -C::kExpIsZero)));
    const V whole = hn::Sub(n, all(kRounder));
    const V half = hn::MulAdd(whole, all(0.5), all(kRounder));
    const V other_half = hn::Add(hn::Sub(n, half), all(kRounder));
    return hn::IfThenZeroElse(
        vanishes, hn::Mul(hn::Mul(hn::Add(rest, all(1)), power_of_two(half)), power_of_two(other_half)));
  }

  static HWY_INLINE V log(V x) {
    const auto is_usual = hn::And(hn::Ge(x, all(Limits::min())), hn::Le(x, all(Limits::max())));
    if (HWY_LIKELY(hn::AllTrue(Tag(), is_usual))) return log_of_normal(x, 0);
    constexpr T kShift = 64;
    const V of_denormal = log_of_normal(hn::Mul(x, all(0x1p64)), kShift);
    V result = hn::IfThenElse(hn::Lt(x, all(Limits::min())), of_denormal, x);
    result = hn::IfThenElse(hn::Eq(x, all(0)), all(-Limits::infinity()), result);
    result = hn::IfThenElse(hn::Lt(x, all(0)), all(Limits::quiet_NaN()), result);
    return hn::IfThenElse(is_usual, log_of_normal(x, 0), result);
  }

  static HWY_INLINE V tanh(V x) {
    const V magnitude = at_most(hn::Abs(x), 20);
    const V grown = expm1(hn::Add(magnitude, magnitude));
    return hn::CopySignToAbs(hn::Div(grown, hn::Add(grown, all(2))), x);
  }

  static HWY_INLINE V sigmoid(V x) {
    const V small = exp(hn::Or(x, all(-0.0)));
    return hn::Div(hn::IfThenElse(hn::Lt(x, all(0)), small, all(1)), hn::Add(small, all(1)));
  }

  static HWY_INLINE V erf(V x) {
    const V magnitude = at_most(hn::Abs(x), C::kErfIsOne);
    const V log_erfc = hn::MulSub(magnitude, polynomial(magnitude, C::kLogErfc), magnitude);
    return hn::CopySignToAbs(expm1</*Negated=*/true>(log_erfc), x);
  }

  // max(x, 0) + log(1 + exp(-|x|)), with what rounding takes from the inner sum put back.
  static HWY_INLINE V softplus(V x) {
    const V small = exp(hn::Or(x, all(-0.0)));
    const V sum = hn::Add(small, all(1));
    const V lost = hn::Div(hn::Sub(small, hn::Sub(sum, all(1))), sum);
    return hn::Add(hn::IfThenElseZero(hn::Gt(x, all(0)), x), hn::Add(log_of_normal(sum, 0), lost));
  }

  static HWY_INLINE V sin(V x) {
    return mend_large_angles(x, hn::Xor(sine(hn::Abs(x), 0), hn::And(x, all(-0.0))), std::sin);
  }
  static HWY_INLINE V cos(V x) { return mend_large_angles(x, sine(hn::Abs(x), 1), std::cos); }

 private:
  using C = Constants<T>;
  using Limits = std::numeric_limits<T>;
  using BitsTag = hn::RebindToUnsigned<Tag>;
  using Bits = hn::Vec<BitsTag>;
  static constexpr int kFractionBits = Limits::digits - 1;
  static constexpr std::array kRoughLn2 = {std::numbers::ln2_v<T>};
  static constexpr int kBias = Limits::max_exponent - 1;
  // Adding this rounds to an integer, and leaves that integer plus the exponent bias in the lowest bits.
  static constexpr T kRounder = static_cast<T>(uint64_t{3} << (kFractionBits - 1)) + kBias;

  static HWY_INLINE V all(T value) { return hn::Set(Tag(), value); }
  static HWY_INLINE Bits bits(V x) { return hn::BitCast(BitsTag(), x); }
  static HWY_INLINE V from_bits(Bits x) { return hn::BitCast(Tag(), x); }

  // Keeps NaN, which only x86's minimum does, and only from its second operand.
  static HWY_INLINE V at_most(V x, T limit) {
    if constexpr (HWY_TARGET <= HWY_AVX2) return hn::Min(all(limit), x);
    return hn::IfThenElse(hn::Gt(x, all(limit)), all(limit), x);
  }

  // The lowest power comes first.
  template <size_t Terms>
  static HWY_INLINE V polynomial(V x, const std::array<T, Terms>& terms) {
    V sum = all(terms.back());
#pragma GCC unroll 32
    for (size_t i = 2; i <= Terms; ++i) sum = hn::MulAdd(sum, x, all(terms[Terms - i]));
    return sum;
  }

  // x = (n - kRounder) * step + rest, where the rest is at most about half a step.
  struct Steps {
    V n;
    V rest;
  };
  template <const auto& Step>
  static HWY_INLINE Steps count_steps(V x) {
    constexpr T kInverse = 1 / std::accumulate(Step.begin(), Step.end(), T{0});
    const V n = hn::MulAdd(x, all(kInverse), all(kRounder));
    const V whole = hn::Sub(n, all(kRounder));
#pragma GCC unroll 8
    for (const T part : Step) x = hn::NegMulAdd(whole, all(part), x);
    return {n, x};
  }

  static HWY_INLINE V power_of_two(V n) { return from_bits(hn::ShiftLeft<kFractionBits>(bits(n))); }

  // exp(x) = power_of_two(n) * (1 + rest).
  template <const auto& Ln2 = C::kLn2>
  static HWY_INLINE Steps split_exp(V x) {
    const auto [n, r] = count_steps<Ln2>(x);
    return {n, hn::MulAdd(hn::Mul(r, r), polynomial(r, C::kExp), r)};
  }

  // For |x| < kExpIsNormal. The error grows with x, where tanh and erf are flat.
  template <bool Negated = false>
  static HWY_INLINE V expm1(V x) {
    const auto [n, rest] = split_exp<kRoughLn2>(x);
    const V power = power_of_two(n);
    if constexpr (Negated) return hn::NegMulAdd(power, rest, hn::Sub(all(1), power));
    return hn::MulAdd(power, rest, hn::Sub(power, all(1)));
  }

  // log(x / 2^shift). With x = 2^k * (1 + f), log(1 + f) = 2 atanh(s) for s = f / (2 + f).
  static HWY_INLINE V log_of_normal(V x, T shift) {
    static constexpr auto kTerms = atanh_terms<T, C::kLogTerms>();
    const Bits lowest = bits(all(std::numbers::sqrt2_v<T> / 2));
    const Bits moved = hn::Add(bits(x), hn::Sub(bits(all(1)), lowest));
    const V n = from_bits(hn::Or(hn::ShiftRight<kFractionBits>(moved), bits(all(kRounder - kBias))));
    const V k = hn::Sub(n, all(kRounder + shift));
    const V f = hn::Sub(from_bits(hn::Add(hn::AndNot(bits(all(Limits::infinity())), moved), lowest)), all(1));
    const V s = hn::Div(f, hn::Add(f, all(2)));
    const V z = hn::Mul(s, s);
    const V small = hn::NegMulAdd(s, hn::NegMulAdd(z, polynomial(z, kTerms), f), hn::Mul(k, all(C::kLn2[1])));
    return hn::MulAdd(k, all(C::kLn2[0]), hn::Add(f, small));
  }

  // sin(x + quarters * pi / 2), for 0 <= x <= kLargestAngle.
  static HWY_INLINE V sine(V x, int quarters) {
    static constexpr auto kSinTerms = inverse_factorials<T, C::kSinTerms>(3);
    static constexpr auto kCosTerms = inverse_factorials<T, C::kCosTerms>(2);
    const auto [n, r] = count_steps<C::kHalfPi>(x);
    const V z = hn::Neg(hn::Mul(r, r));
    const V sin = hn::MulAdd(hn::Mul(z, r), polynomial(z, kSinTerms), r);
    const V cos = hn::MulAdd(z, polynomial(z, kCosTerms), all(1));
    const Bits quadrant = bits(hn::Add(n, all(quarters - kBias)));
    const auto is_odd = hn::RebindMask(Tag(), hn::TestBit(quadrant, hn::Set(BitsTag(), 1)));
    const V sign = hn::And(from_bits(hn::ShiftLeft<8 * sizeof(T) - 2>(quadrant)), all(-0.0));
    return hn::Xor(hn::IfThenElse(is_odd, cos, sin), sign);
  }

  // Reducing a large angle takes hundreds of bits of pi, so those and NaN go to the standard library.
  static HWY_INLINE V mend_large_angles(V x, V result, T (*exact)(T)) {
    if (HWY_LIKELY(hn::AllTrue(Tag(), hn::Le(hn::Abs(x), all(C::kLargestAngle))))) return result;
    std::array<T, hn::MaxLanes(Tag())> angles, results;
    hn::StoreU(x, Tag(), angles.data());
    hn::StoreU(result, Tag(), results.data());
    for (size_t i = 0; i < angles.size(); ++i) {
      if (!(std::abs(angles[i]) <= C::kLargestAngle)) results[i] = exact(angles[i]);
    }
    return hn::LoadU(Tag(), results.data());
  }
};

}  // namespace shardplan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
