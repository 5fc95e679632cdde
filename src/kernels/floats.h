// Loops over floats that are written in Highway's vectors, since no compiler would find them.
#pragma once

#include <cstdint>

#include "shardplan/layout/dtype.h"

namespace shardplan::kernels {

// Dense operands give a dense result, which may take the place of one of them.
using ElementLoop = void (*)(const void* const* operands, void* result, int64_t count);
// The same for rows of at least kShortestRow elements, where the second operand has one element for each row.
using RowLoop = void (*)(const void* const* operands, void* result, int64_t rows, int64_t width);
inline constexpr int64_t kShortestRow = 32;

enum class FloatOp : uint8_t {
  kAdd,
  kSub,
  kMul,
  kDiv,
  kExp,
  kLog,
  kTanh,
  kSigmoid,
  kErf,
  kSoftplus,
  kSin,
  kCos
};

struct FloatLoops {
  ElementLoop dense;
  RowLoop by_rows;  // Null if there is no second operand.
};

// Operands and result have `dtype`, which is any float.
FloatLoops float_loops(FloatOp op, DType dtype);

// Between float32 and `half`, which is float16 or bfloat16.
void widen_halves(DType half, const void* from, float* to, int64_t count);
void narrow_to_halves(DType half, const float* from, void* to, int64_t count);

}  // namespace shardplan::kernels
