#include "kernels/convert.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/arithmetic.h"
#include "kernels/floats.h"
#include "kernels/vectorised.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {
namespace {

// Of the two floats around an inexact value, the one whose last bit is set. Rounding that to 16 bits gives
// what rounding the value itself would, whereas the nearest float may land on a tie that the value is not on.
template <class T>
float round_to_odd(T value) {
  const auto nearest = static_cast<float>(value);
  if constexpr (std::numeric_limits<T>::digits <= std::numeric_limits<float>::digits) return nearest;
  using Exact = std::conditional_t<std::integral<T> && sizeof(T) == 8, long double, double>;
  const Exact excess = std::abs(static_cast<Exact>(nearest)) - std::abs(static_cast<Exact>(value));
  const auto odd = std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - (excess > 0 ? 1 : 0)) | 1);
  return std::abs(excess) > 0 ? odd : nearest;
}

template <class To, class From>
To convert_one(From value) {
  if constexpr (std::floating_point<From> && std::integral<To> && !std::same_as<To, bool>) {
    return saturate<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To, To (*Convert)(Stored<From>)>
void convert_all(const void* from, void* to, int64_t count) {
  vectorised([=] {
    for (int64_t i = 0; i < count; ++i)
      static_cast<Stored<To>*>(to)[i] = Convert(static_cast<const Stored<From>*>(from)[i]);
  });
}

// At most a chunk, where either dtype is a 16-bit float and neither is float32.
void convert_through_float(DType from_dtype, const void* from, DType to_dtype, void* to, int64_t count) {
  std::array<float, kChunk> floats;
  if (is_half(from_dtype)) {
    widen_halves(from_dtype, from, floats.data(), count);
  } else {
    with_native_type(from_dtype, [&]<class From>() {
      convert_all<From, float, round_to_odd>(from, floats.data(), count);
    });
  }
  convert(DType::kFloat32, floats.data(), to_dtype, to, count);
}

}  // namespace

void convert(DType from_dtype, const void* from, DType to_dtype, void* to, int64_t count) {
  if (count == 0) return;
  if (from_dtype == to_dtype) {
    std::memmove(to, from, count * size_of(to_dtype));
  } else if (is_half(from_dtype) && to_dtype == DType::kFloat32) {
    widen_halves(from_dtype, from, static_cast<float*>(to), count);
  } else if (from_dtype == DType::kFloat32 && is_half(to_dtype)) {
    narrow_to_halves(to_dtype, static_cast<const float*>(from), to, count);
  } else if (is_half(from_dtype) || is_half(to_dtype)) {
    for (int64_t done = 0; done < count; done += kChunk) {
      convert_through_float(from_dtype, static_cast<const std::byte*>(from) + done * size_of(from_dtype),
                            to_dtype, static_cast<std::byte*>(to) + done * size_of(to_dtype),
                            std::min(kChunk, count - done));
    }
  } else {
    with_native_type(from_dtype, [=]<class From>() {
      with_native_type(to_dtype,
                       [=]<class To>() { convert_all<From, To, convert_one<To>>(from, to, count); });
    });
  }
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
