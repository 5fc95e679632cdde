// Arrays for the kernel tests, and the plain indexing that their reference loops use.
#pragma once

#include <hwy/targets.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <random>

#include "shardplan/kernels/kernels.h"
#include "support.h"

namespace shardplan::kernels {

using enum DType;
using testing::ElementsAre;
using testing::IsNan;
using Doubles = std::vector<double>;
using Integers = std::vector<int64_t>;

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
inline constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
// The first integer that a double cannot hold.
inline constexpr int64_t kOdd = (int64_t{1} << 53) + 1;

inline constexpr std::array kAllDTypes = {kFloat64, kFloat32, kFloat16, kBFloat16, kInt64, kInt32, kInt16,
                                          kInt8,    kUInt64,  kUInt32,  kUInt16,   kUInt8, kBool};
inline constexpr std::span kNumericDTypes = std::span(kAllDTypes).first<kDTypeCount - 1>();
inline constexpr std::span kFloatDTypes = std::span(kAllDTypes).first<4>();
inline constexpr std::span kIntegerDTypes = kNumericDTypes.subspan<4>();
inline constexpr std::array kOneOfEachSize = {kUInt8, kFloat16, kFloat32, kInt64};

// Calls `body` with the kernels held to each instruction set that this processor has.
template <class Body>
void for_each_target(const Body& body) {
  static const std::vector<int64_t> kTargets = hwy::SupportedAndGeneratedTargets();
  for (const int64_t target : kTargets) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

template <class... Arrays>
Array call(std::string_view name, const Arrays&... operands) {
  const Function& function = *find_function(name);
  Array out(result_dtype(function, std::array{operands.dtype()...}), broadcast({operands.shape()...}));
  kernels::apply(function, std::array{&operands...}, out);
  return out;
}

inline Array cast_to(DType dtype, const Array& in) {
  Array out(dtype, in.shape());
  cast(in, out);
  return out;
}

inline Array floats(DType dtype, const Doubles& values) {
  return Array::of(dtype, {std::ssize(values)}, values);
}

inline Array integers(DType dtype, const Integers& values) {
  return Array::of_integers(dtype, {std::ssize(values)}, values);
}

inline int64_t random_below(int64_t limit) {
  static std::mt19937_64 random(1);
  return static_cast<int64_t>(random() % limit);
}

inline Array random_integers(DType dtype, const Shape& shape, int64_t low, int64_t high) {
  Integers values(element_count(shape));
  for (int64_t& value : values) value = low + random_below(high - low + 1);
  return Array::of_integers(dtype, shape, values);
}

// Any bit pattern, so floats include NaNs with payloads.
inline Array random_bits(DType dtype, const Shape& shape) {
  Array array(dtype, shape);
  std::generate_n(array.data<uint8_t>(), array.byte_size(),
                  [&] { return random_below(dtype == kBool ? 2 : 256); });
  return array;
}

inline uint64_t bits_at(const Array& array, int64_t offset) {
  uint64_t bits = 0;
  std::memcpy(&bits, array.bytes() + offset * size_of(array.dtype()), size_of(array.dtype()));
  return bits;
}

inline std::vector<uint64_t> bits_of(const Array& array) {
  std::vector<uint64_t> bits(array.size());
  for (int64_t i = 0; i < array.size(); ++i) bits[i] = bits_at(array, i);
  return bits;
}

// Aligns from the right and wraps each coordinate, which covers broadcasting, reducing and tiling.
inline int64_t offset_of(const Shape& position, const Shape& shape) {
  int64_t offset = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    offset = offset * shape[dim] + position[position.size() - shape.size() + dim] % shape[dim];
  }
  return offset;
}

inline uint64_t bits_at(const Array& array, const Shape& position) {
  return bits_at(array, offset_of(position, array.shape()));
}

template <class Body>
void for_each_position(const Shape& shape, const Body& body) {
  Shape position(shape.size(), 0);
  for (int64_t left = element_count(shape); left > 0; --left) {
    body(position);
    for (size_t dim = shape.size(); dim-- > 0 && ++position[dim] == shape[dim];) position[dim] = 0;
  }
}

// element(position) for every position, in row-major order.
template <class Element>
auto tabulate(const Shape& shape, const Element& element) {
  std::vector<decltype(element(shape))> elements;
  for_each_position(shape, [&](const Shape& position) { elements.push_back(element(position)); });
  return elements;
}

inline Shape with(Shape shape, int axis, int64_t value) {
  shape[axis] = value;
  return shape;
}

inline Array slice(const Array& array, int axis, int64_t first, int64_t count) {
  Array part(array.dtype(), with(array.shape(), axis, count));
  if (part.size() == 0) return part;
  const Shape strides = row_major_strides(array.shape());
  const int64_t element_bytes = size_of(array.dtype());
  copy_box(array.bytes() + first * strides[axis] * element_bytes, strides, part.bytes(),
           row_major_strides(part.shape()), part.shape(), element_bytes);
  return part;
}

}  // namespace shardplan::kernels
