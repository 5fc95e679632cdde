#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace shardplan {

// A tensor's extents, major to minor. Extents may be 0; a scalar has none.
using Shape = std::vector<int64_t>;

// These throw Error when the result does not fit 64 bits.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);
// Also throws on a negative extent.
int64_t element_count(std::span<const int64_t> shape);

// For a >= 0 and b > 0. Never overflows.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

// Distances between neighbouring elements of a dense row-major tensor.
Shape row_major_strides(std::span<const int64_t> shape);

// The dimension that `axis` names; negative ones count from the end.
int normalize_axis(int64_t axis, size_t rank);

// "[2,3]"
std::string to_string(std::span<const int64_t> shape);

// NumPy broadcasting. The throwing forms name the shapes that disagree.
Shape broadcast(const std::vector<Shape>& shapes);
std::optional<Shape> try_broadcast(const std::vector<Shape>& shapes);
bool can_broadcast(const std::vector<Shape>& shapes);
bool can_broadcast_to(const Shape& shape, const Shape& target);
// The strides with which a dense tensor of `shape` reads as one of `target`: 0 where it repeats.
Shape broadcast_strides(const Shape& shape, const Shape& target);

}  // namespace shardplan
