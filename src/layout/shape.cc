#include "shardplan/layout/shape.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "common/fail.h"

namespace shardplan {

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("{} + {} overflows 64 bits", a, b);
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("{} x {} overflows 64 bits", a, b);
  return product;
}

int64_t element_count(std::span<const int64_t> shape) {
  // Zeros are left out of the check, so that every partial product of a valid shape fits too.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) fail("shape {} has a negative size", to_string(shape));
    empty |= extent == 0;
    if (extent > 0 && __builtin_mul_overflow(count, extent, &count)) {
      fail("the size of shape {} overflows 64 bits", to_string(shape));
    }
  }
  return empty ? 0 : count;
}

Shape row_major_strides(std::span<const int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = checked_multiply(strides[dim], shape[dim]);
  return strides;
}

int normalize_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) fail("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

std::string to_string(std::span<const int64_t> shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

std::optional<Shape> try_broadcast(const std::vector<Shape>& shapes) {
  Shape result;
  for (const Shape& shape : shapes) {
    if (shape.size() > result.size()) result.insert(result.begin(), shape.size() - result.size(), 1);
    auto merged = result.end() - static_cast<int64_t>(shape.size());
    for (const int64_t extent : shape) {
      if (extent < 0 || (*merged != extent && *merged != 1 && extent != 1)) return std::nullopt;
      if (extent != 1) *merged = extent;
      ++merged;
    }
  }
  return result;
}

Shape broadcast(const std::vector<Shape>& shapes) {
  if (auto result = try_broadcast(shapes)) return *std::move(result);
  std::vector<std::string> names;
  names.reserve(shapes.size());
  for (const Shape& shape : shapes) names.push_back(to_string(shape));
  fail("shapes {} do not broadcast together", fmt::join(names, " and "));
}

bool can_broadcast(const std::vector<Shape>& shapes) { return try_broadcast(shapes).has_value(); }

bool can_broadcast_to(const Shape& shape, const Shape& target) {
  return try_broadcast({shape, target}) == target;
}

Shape broadcast_strides(const Shape& shape, const Shape& target) {
  if (!can_broadcast_to(shape, target)) {
    fail("shape {} does not broadcast to {}", to_string(shape), to_string(target));
  }
  Shape strides = row_major_strides(shape);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) strides[dim] = 0;
  }
  strides.insert(strides.begin(), target.size() - shape.size(), 0);
  return strides;
}

}  // namespace shardplan
