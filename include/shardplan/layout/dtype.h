#pragma once

#include <cstdint>
#include <string_view>

namespace shardplan {

enum class DType : uint8_t {
  kFloat64,
  kFloat32,
  kFloat16,
  kBFloat16,
  kInt64,
  kInt32,
  kInt16,
  kInt8,
  kUInt64,
  kUInt32,
  kUInt16,
  kUInt8,
  kBool,
};
inline constexpr int kDTypeCount = 13;

// NumPy's names, plus "bfloat16".
std::string_view name_of(DType dtype);
DType parse_dtype(std::string_view name);

int64_t size_of(DType dtype);

constexpr bool is_float(DType dtype) { return dtype <= DType::kBFloat16; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::kBool; }
constexpr bool is_signed(DType dtype) { return dtype <= DType::kInt8; }

}  // namespace shardplan
