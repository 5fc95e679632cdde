#pragma once

#include <algorithm>
#include <random>

#include "shardplan/layout/notation.h"

namespace shardplan {

inline int64_t pick(std::mt19937_64& random, int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random() % (high - low + 1));
}

// Any layout that the notation can say: stacked and partial axes, strides, block sizes and pending sums.
inline TensorLayout random_layout(std::mt19937_64& random, const Mesh& mesh, const Shape& shape,
                                  bool may_be_pending = false) {
  // The prime digits of some device matrix, which need not be the mesh's own.
  std::vector<DeviceAxis> axes;
  const bool follow_mesh = pick(random, 0, 3) > 0;
  for (const DeviceAxis& whole : follow_mesh ? mesh.device_axes() : std::vector{mesh.axis("rank")}) {
    for (int64_t stride = whole.stride; stride < whole.span(); stride = axes.back().span()) {
      int64_t count = 0;
      do {
        count = pick(random, 2, whole.span() / stride);
      } while (whole.span() / stride % count != 0);
      axes.push_back({stride, count});
    }
  }
  std::shuffle(axes.begin(), axes.end(), random);

  std::vector<std::vector<Digit>> digits(shape.size());
  std::vector<DeviceAxis> pending;
  for (const DeviceAxis& axis : axes) {
    const int64_t use = pick(random, 0, 5);
    if (use == 0 && may_be_pending) pending.push_back(axis);
    if (use < 2 || shape.empty()) continue;
    const int64_t dim = pick(random, 0, std::ssize(shape) - 1);
    const auto block_for = [&](int64_t ways) {
      return std::max<int64_t>(1,
                               ceil_div(digits[dim].empty() ? shape[dim] : digits[dim].back().block, ways));
    };
    if (pick(random, 0, 3) == 0) digits[dim].push_back({block_for(pick(random, 2, 3))});
    digits[dim].push_back({block_for(axis.count) + (pick(random, 0, 5) == 0 ? 1 : 0), axis});
  }
  std::vector<Split> dims;
  dims.reserve(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim) dims.emplace_back(shape[dim], digits[dim]);
  return {mesh, std::move(dims), std::move(pending)};
}

// The row-major indices of the elements in a rank's buffer, in the buffer's order.
inline std::vector<int64_t> elements_of(const TensorLayout& layout, int64_t rank) {
  std::vector<int64_t> elements = {0};
  const auto held = layout.ranges_of(rank);
  for (size_t dim = 0; dim < held.size(); ++dim) {
    std::vector<int64_t> longer;
    for (const int64_t outer : elements) {
      for (const Range& range : held[dim]) {
        for (int64_t i = range.begin; i < range.end; ++i) longer.push_back(outer * layout.shape()[dim] + i);
      }
    }
    elements = std::move(longer);
  }
  return elements;
}

// Lets GoogleTest show layouts.
inline void PrintTo(const TensorLayout& layout, std::ostream* out) {
  *out << to_string(layout) << " of " << to_string(layout.shape()) << " on " << to_string(layout.mesh());
}

}  // namespace shardplan
