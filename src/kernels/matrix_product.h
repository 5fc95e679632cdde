// One matrix product on one thread. All use of BLAS is behind this.
#pragma once

#include "shardplan/layout/dtype.h"

namespace shardplan::kernels {

// In elements. Along an extent over 1, at least one of the two is 1.
struct MatrixStrides {
  int64_t row;
  int64_t column;
};

// [rows, depth] times [depth, columns] gives [rows, columns].
struct ProductShape {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  MatrixStrides a;
  MatrixStrides b;
  MatrixStrides out;
};

// The dtype is float32, float64 or a 64-bit integer, and no extent is 0. Throws Failure if memory runs out.
void multiply(DType dtype, const ProductShape& shape, const void* a, const void* b, void* out);

}  // namespace shardplan::kernels
