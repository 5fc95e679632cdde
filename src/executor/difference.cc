#include "executor/difference.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace shardplan {
namespace {

std::string index_of(int64_t element, const Shape& shape) {
  Shape index = row_major_strides(shape);
  for (size_t dim = 0; dim < shape.size(); ++dim) index[dim] = element / index[dim] % shape[dim];
  return to_string(index);
}

}  // namespace

double rounding_of(DType dtype) {
  switch (dtype) {
    case DType::kFloat64:
      return 1e-12;
    case DType::kFloat32:
      return 1e-5;
    case DType::kFloat16:
      return 2e-3;
    default:
      return 1.6e-2;
  }
}

std::optional<std::string> difference(const Array& got, const Array& expected, double scale) {
  if (got.size() == 0 || std::memcmp(got.bytes(), expected.bytes(), got.byte_size()) == 0)
    return std::nullopt;
  const auto first = [&](const auto& a, const auto& b, const auto& agree) -> std::optional<std::string> {
    const auto [x, y] = std::ranges::mismatch(a, b, agree);
    if (x == a.end()) return std::nullopt;
    return fmt::format("element {} is {}, but should be {}", index_of(x - a.begin(), got.shape()), *x, *y);
  };
  if (!is_float(got.dtype())) return first(got.to_integers(), expected.to_integers(), std::equal_to());
  const double rounding = rounding_of(got.dtype());
  return first(got.to_doubles(), expected.to_doubles(), [&](double x, double y) {
    if (!std::isfinite(x) || !std::isfinite(y)) return x == y || (std::isnan(x) && std::isnan(y));
    return std::abs(x - y) <= rounding * (std::abs(y) + scale);
  });
}

// Elements near 0 carry the rounding of the larger terms that they came from, but one outlier excuses
// nothing.
std::optional<std::string> difference(const Array& got, const Array& expected) {
  std::vector<double> sizes = is_float(expected.dtype()) ? expected.to_doubles() : std::vector<double>();
  std::erase_if(sizes, [](double x) { return !std::isfinite(x); });
  const auto middle = sizes.begin() + std::ssize(sizes) / 2;
  std::ranges::nth_element(sizes, middle, {}, [](double x) { return std::abs(x); });
  return difference(got, expected, sizes.empty() ? 0 : 2 * std::abs(*middle));
}

}  // namespace shardplan
