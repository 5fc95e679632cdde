#pragma once

#include <cstdint>

#include "shardplan/layout/dtype.h"
#include "shardplan/layout/merge.h"

namespace shardplan::kernels {

// Dense rows of elements, and the totals that they go into. Only float64 sums have errors.
struct Plane {
  const void* values;
  int64_t rows;
  int64_t width;
  void* totals;
  void* errors;
};

inline constexpr int64_t kShortestFoldedRow = 16;

// Takes each row of floats into its total, by kSum, kMax or kMin. A sum is a double, and an extreme has the
// compute type. Compilers may not reorder floats, so this is written in vectors.
void fold_float_rows(Merge merge, DType dtype, const Plane& plane);

}  // namespace shardplan::kernels
