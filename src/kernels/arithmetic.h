// Scalar arithmetic on the compute types, defined for every value.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "shardplan/error.h"

namespace shardplan::kernels {

// Where sums and products of T are taken: unsigned arithmetic wraps, and signed overflow is undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

inline constexpr auto kAdd = []<class T>(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); };
inline constexpr auto kSubtract = []<class T>(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); };
inline constexpr auto kMultiply = []<class T>(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); };
inline constexpr auto kNegate = []<class T>(T x) { return T(-Wrapping<T>(x)); };

// Knuth's two-sum: `error` gathers what rounding takes from `total`.
inline void add_exactly(double& total, double& error, double x) {
  const double sum = total + x;
  const double taken = sum - total;
  error += (total - (sum - taken)) + (x - taken);
  total = sum;
}

template <class T>
bool is_nan(T x) {
  if constexpr (std::floating_point<T>) return std::isnan(x);
  return false;
}

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

// With || there would be a branch, and loops would not vectorise.
inline constexpr auto kMax = []<class T>(T a, T b) { return ((a > b) | is_nan(a)) ? a : b; };
inline constexpr auto kMin = []<class T>(T a, T b) { return ((a < b) | is_nan(a)) ? a : b; };

// Rounds toward zero. NaN gives 0, and a value out of range gives the nearest limit.
template <std::integral Integer, std::floating_point Float>
Integer saturate(Float x) {
  using Limits = std::numeric_limits<Integer>;
  const bool is_high = x >= static_cast<Float>(Limits::max());
  const Float lowest = Limits::min();
  // Choosing before converting leaves no branch, so that loops vectorise.
  const Float within = is_high || std::isnan(x) ? 0 : x < lowest ? lowest : x;
  const auto whole = static_cast<Integer>(within);
  return is_high ? Limits::max() : whole;
}

// Integers round toward zero.
inline constexpr auto kDivide = []<class T>(T a, T b) -> T {
  if constexpr (std::integral<T>) {
    if (b == 0) throw Failure("integer division by zero");
    if (is_negative(b) && b == T(-1)) return kNegate(a);
  }
  return a / b;
};

// Has the sign of the dividend.
inline constexpr auto kTruncatedRemainder = []<class T>(T a, T b) -> T {
  if constexpr (std::integral<T>) {
    return kSubtract(a, kMultiply(kDivide(a, b), b));
  } else {
    return std::fmod(a, b);
  }
};

// Has the sign of the divisor.
inline constexpr auto kFlooredRemainder = []<class T>(T a, T b) -> T {
  const T remainder = kTruncatedRemainder(a, b);
  if (remainder == 0) return is_negative(b) ? kNegate(T{0}) : T{0};
  return is_negative(remainder) == is_negative(b) ? remainder : remainder + b;
};

// A negative or oversized amount shifts every bit out, which leaves only the sign of a right shift.
inline constexpr auto kShiftLeft = []<class T>(T x, T by) {
  return uint64_t(by) < 64 ? T(uint64_t(x) << by) : T{0};
};
inline constexpr auto kShiftRight = []<class T>(T x, T by) {
  return uint64_t(by) < 64 ? x >> by : T(is_negative(x) ? -1 : 0);
};

template <std::integral Base, std::integral Exponent>
Base power(Base base, Exponent exponent) {
  // 1 / base^n rounds to 0 unless the base is 1 or -1, and then only the parity of n matters.
  if (is_negative(exponent)) base = kDivide(Base{1}, base);
  Base result = 1;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result = kMultiply(result, base);
    base = kMultiply(base, base);
  }
  return result;
}

template <std::integral Base, std::floating_point Exponent>
Base power(Base base, Exponent exponent) {
  const auto whole = saturate<int64_t>(exponent);
  if (static_cast<Exponent>(whole) == exponent) return power(base, whole);
  return saturate<Base>(std::pow(static_cast<long double>(base), static_cast<long double>(exponent)));
}

// Norms and GELU are written with these powers.
template <class Base, class Exponent>
Base square_or_cube(Base base, Exponent exponent) {
  return base * base * (exponent == 2 ? 1 : base);
}

template <std::floating_point Base, class Exponent>
Base power(Base base, Exponent exponent) {
  if (exponent == 2 || exponent == 3) return square_or_cube(base, exponent);
  if constexpr (std::integral<Exponent>) {
    // An exponent above 2^53 would lose its parity in floating point.
    const auto magnitude = static_cast<Base>(std::pow(std::abs(base), static_cast<double>(exponent)));
    return exponent % 2 == 0 ? magnitude : std::copysign(magnitude, base);
  } else {
    return static_cast<Base>(std::pow(base, exponent));
  }
}

}  // namespace shardplan::kernels
