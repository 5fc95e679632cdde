#include "kernels/convert.h"

#include <Eigen/Core>
#include <bit>
#include <cstring>

#include "kernels/arithmetic.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {
namespace {

template <class T>
concept HalfFloat = std::same_as<T, Eigen::half> || std::same_as<T, Eigen::bfloat16>;

template <class Action>
void with_element_type(DType dtype, const Action& action) {
  if (is_integer(dtype)) return with_integer_type(dtype, action);
  if (dtype == DType::kFloat16) return action.template operator()<Eigen::half>();
  if (dtype == DType::kBFloat16) return action.template operator()<Eigen::bfloat16>();
  with_compute_type(dtype, action);
}

// Of the two floats around an inexact value, the one whose last bit is set. Rounding that to 16 bits gives
// what rounding the value itself would, whereas the nearest float may land on a tie that the value is not on.
template <class T>
float round_to_odd(T value) {
  const auto nearest = static_cast<float>(value);
  if constexpr (std::numeric_limits<T>::digits <= std::numeric_limits<float>::digits) return nearest;
  using Exact = std::conditional_t<std::integral<T>, long double, double>;
  const Exact excess = std::abs(static_cast<Exact>(nearest)) - std::abs(static_cast<Exact>(value));
  if (excess == 0 || std::isnan(excess)) return nearest;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - (excess > 0 ? 1 : 0)) | 1);
}

template <class To, class From>
To convert_one(From value) {
  if constexpr (HalfFloat<From>) {
    return convert_one<To>(static_cast<float>(value));
  } else if constexpr (HalfFloat<To>) {
    return To(round_to_odd(value));
  } else if constexpr (std::floating_point<From> && std::integral<To> && !std::same_as<To, bool>) {
    return saturate<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace

void convert(DType from_dtype, const void* from, DType to_dtype, void* to, int64_t count) {
  if (count == 0) return;
  if (from_dtype == to_dtype) {
    std::memmove(to, from, count * size_of(to_dtype));
    return;
  }
  with_element_type(from_dtype, [=]<class From>() {
    with_element_type(to_dtype, [=]<class To>() {
      const auto* in = static_cast<const From*>(from);
      std::transform(in, in + count, static_cast<To*>(to), [](From x) { return convert_one<To>(x); });
    });
  });
}

void cast(const Array& in, Array& out) {
  convert(in.dtype(), in.bytes(), out.dtype(), out.bytes(), in.size());
}

Array converted(const Array& array, DType dtype) {
  Array result(dtype, array.shape());
  cast(array, result);
  return result;
}

}  // namespace shardplan::kernels
