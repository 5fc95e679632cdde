// From a dtype known at run time to a C++ type. `action` is a lambda with one template parameter.
#pragma once

#include <cstdint>
#include <type_traits>

#include "shardplan/layout/dtype.h"

namespace shardplan::kernels {

// Arithmetic that gains nothing from narrow lanes is compiled for five types, and other dtypes are widened.
constexpr DType compute_dtype(DType dtype) {
  if (dtype == DType::kFloat64 || dtype == DType::kBool) return dtype;
  if (is_float(dtype)) return DType::kFloat32;
  return is_signed(dtype) ? DType::kInt64 : DType::kUInt64;
}

// The dtype of a C++ arithmetic type.
template <class T>
constexpr DType dtype_of() {
  using enum DType;
  if (std::is_same_v<T, bool>) return kBool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 8 ? kFloat64 : kFloat32;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? kInt8 : kUInt8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? kInt16 : kUInt16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? kInt32 : kUInt32;
  return std::is_signed_v<T> ? kInt64 : kUInt64;
}

constexpr bool is_half(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }

// How a loop reads and writes T. Compilers vectorise bytes better than bools.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <class Action>
auto with_compute_type(DType dtype, const Action& action) {
  switch (compute_dtype(dtype)) {
    case DType::kFloat64:
      return action.template operator()<double>();
    case DType::kFloat32:
      return action.template operator()<float>();
    case DType::kInt64:
      return action.template operator()<int64_t>();
    case DType::kUInt64:
      return action.template operator()<uint64_t>();
    default:
      return action.template operator()<bool>();
  }
}

// The signed integer type of the dtype's size, for code that only moves or compares bits.
template <class Action>
auto with_bits_type(DType dtype, const Action& action) {
  switch (size_of(dtype)) {
    case 1:
      return action.template operator()<int8_t>();
    case 2:
      return action.template operator()<int16_t>();
    case 4:
      return action.template operator()<int32_t>();
    default:
      return action.template operator()<int64_t>();
  }
}

template <class Action>
auto with_integer_type(DType dtype, const Action& action) {
  return with_bits_type(dtype, [&]<class Bits>() {
    if (is_signed(dtype)) return action.template operator()<Bits>();
    return action.template operator()<std::make_unsigned_t<Bits>>();
  });
}

// The dtype's own type, or float for the 16-bit floats, which C++ lacks.
template <class Action>
auto with_native_type(DType dtype, const Action& action) {
  return is_integer(dtype) ? with_integer_type(dtype, action) : with_compute_type(dtype, action);
}

}  // namespace shardplan::kernels
