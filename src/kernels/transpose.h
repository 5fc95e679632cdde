#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/sink.h"

namespace shardplan::kernels {

inline constexpr int64_t kCacheLine = 64;

// Rows of adjacent elements. Pitches are the bytes from one row to the next.
struct Transposition {
  const std::byte* from;
  int64_t from_pitch;
  std::byte* to;
  int64_t to_pitch;
  int64_t rows;  // Of the source.
  int64_t columns;
};

// Elements have 1, 2, 4 or 8 bytes.
void transpose_matrix(const Transposition& matrix, int64_t element_bytes, const Sink& sink);

// The first `rows` of a dense matrix that has `all_rows`, into dense scratch. That needs room for the columns
// rounded up to 16, and there must be at least 16 rows.
void transpose_rows(const void* from, int64_t rows, int64_t columns, int64_t all_rows, int64_t element_bytes,
                    void* scratch);

}  // namespace shardplan::kernels
