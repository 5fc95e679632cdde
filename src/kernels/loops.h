// How kernels walk their arrays. Nothing here allocates, since many calls are on tiny arrays.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace shardplan::kernels {

// Nested loops that step through N arrays together. Loops that turn once are dropped, and neighbours that
// are contiguous in every array become one.
template <size_t N>
class LoopNest {
 public:
  using Offsets = std::array<int64_t, N>;
  struct Loop {
    int64_t extent;
    Offsets strides;
  };

  // Puts a loop around those added so far. Its extent must not be 0.
  void add_outer(int64_t extent, const Offsets& strides) {
    if (extent == 1) return;
    if (depth_ > 0 && continues(loops_[depth_ - 1], strides)) {
      loops_[depth_ - 1].extent *= extent;
    } else {
      loops_[depth_++] = {extent, strides};
    }
  }

  // Removes the innermost of the loops whose strides are `wanted`, for the caller to run. If there is none,
  // returns a loop that turns once.
  template <class Predicate>
  Loop take_if(const Predicate& wanted) {
    for (int level = 0; level < depth_; ++level) {
      const Loop loop = loops_[level];
      if (!wanted(loop.strides)) continue;
      for (--depth_; level < depth_; ++level) loops_[level] = loops_[level + 1];
      return loop;
    }
    return {1, {}};
  }
  Loop take_inner() {
    return take_if([](const Offsets&) { return true; });
  }
  // The extent of a loop with just these strides, which is removed, or 1.
  int64_t take_run(const Offsets& strides) {
    return take_if([&](const Offsets& other) { return other == strides; }).extent;
  }

  int64_t positions() const {
    int64_t product = 1;
    for (int level = 0; level < depth_; ++level) product *= loops_[level].extent;
    return product;
  }

  // Calls body(offsets) at every position, in row-major order.
  template <class Body>
  void for_each(const Body& body) const {
    std::array<int64_t, kMaxDepth> turns;
    std::fill_n(turns.begin(), depth_, 0);
    Offsets at{};
    while (true) {
      body(at);
      int level = 0;
      for (; level < depth_ && ++turns[level] == loops_[level].extent; ++level) {
        advance(at, loops_[level], 1 - turns[level]);
        turns[level] = 0;
      }
      if (level == depth_) return;
      advance(at, loops_[level], 1);
    }
  }

  static void advance(Offsets& at, const Loop& loop, int64_t turns) {
    for (size_t i = 0; i < N; ++i) at[i] += turns * loop.strides[i];
  }

 private:
  // Every loop turns at least twice, so any more would overflow the element count.
  static constexpr int kMaxDepth = 63;

  static bool continues(const Loop& inner, const Offsets& strides) {
    Offsets end{};
    advance(end, inner, inner.extent);
    return end == strides;
  }

  std::array<Loop, kMaxDepth> loops_;  // Innermost first.
  int depth_ = 0;
};

// Covers two nested loops with rectangles, and calls body(offsets, row_count, column_count) on each.
template <class Loop, class Offsets, class Body>
void for_each_patch(const Offsets& origin, const Loop& rows, int64_t height, const Loop& columns,
                    int64_t width, const Body& body) {
  for (int64_t row = 0; row < rows.extent; row += height) {
    for (int64_t column = 0; column < columns.extent; column += width) {
      Offsets at = origin;
      for (size_t i = 0; i < at.size(); ++i) at[i] += row * rows.strides[i] + column * columns.strides[i];
      body(at, std::min(height, rows.extent - row), std::min(width, columns.extent - column));
    }
  }
}

// A dense array seen as [outer, extent, inner], with one chosen axis in the middle. A line is the elements
// along that axis at one position off it.
struct Lines {
  int64_t outer = 1;
  int64_t extent;
  int64_t inner = 1;

  Lines(std::span<const int64_t> shape, int axis) : extent(shape[axis]) {
    for (const int64_t size : shape.first(axis)) outer *= size;
    for (const int64_t size : shape.subspan(axis + 1)) inner *= size;
  }

  int64_t count() const { return outer * inner; }

  // Calls body(line, start) for each line in row-major order. Its elements are `inner` apart.
  template <class Body>
  void for_each(const Body& body) const {
    const Lines lines = *this;  // A copy, which the body's stores cannot alias.
    if (lines.inner == 0) return;
    for (int64_t slab = 0; slab < lines.outer; ++slab) {
      for (int64_t i = 0; i < lines.inner; ++i) {
        body(slab * lines.inner + i, slab * lines.extent * lines.inner + i);
      }
    }
  }
};

}  // namespace shardplan::kernels
