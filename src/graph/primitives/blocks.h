// How a kernel of several steps cuts its loops, so that the steps' values stay in the cache.
#pragma once

#include <algorithm>

#include "shardplan/layout/shape.h"

namespace shardplan::primitives {

struct Block {
  Shape first;
  Shape shape;
};

// Covers `whole` with blocks no larger than `most`.
struct Blocks {
  Shape whole;
  Shape most;

  bool cuts(size_t dim) const { return most[dim] < whole[dim]; }

  int64_t count() const {
    int64_t count = 1;
    for (size_t dim = 0; dim < whole.size(); ++dim) count *= ceil_div(whole[dim], most[dim]);
    return count;
  }

  // In row-major order.
  Block operator[](int64_t index) const {
    Block block{Shape(whole.size()), Shape(whole.size())};
    for (size_t dim = whole.size(); dim-- > 0;) {
      const int64_t count = ceil_div(whole[dim], most[dim]);
      block.first[dim] = index % count * most[dim];
      block.shape[dim] = std::min(most[dim], whole[dim] - block.first[dim]);
      index /= count;
    }
    return block;
  }
};

}  // namespace shardplan::primitives
