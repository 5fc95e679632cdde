#pragma once

#include "kernels/types.h"
#include "shardplan/kernels/array.h"

namespace shardplan::kernels {

// `cast` for `count` dense elements. Equal dtypes copy bit for bit.
void convert(DType from_dtype, const void* from, DType to_dtype, void* to, int64_t count);

Array converted(const Array& array, DType dtype);

// The same, without a copy if the array has that dtype already.
inline Array viewed_as(const Array& array, DType dtype) {
  if (array.dtype() == dtype) return array.view(array.shape());
  return converted(array, dtype);
}

// How many elements a kernel stages at a time: few enough that all its buffers stay in the L1 cache.
inline constexpr int64_t kChunk = 1024;

// Room for a chunk of any dtype.
struct ChunkBuffer {
  alignas(64) std::byte bytes[kChunk * 8];

  // The elements as `to_dtype`: in this buffer, or where they are if they have that dtype already.
  const void* view_as(DType to_dtype, DType from_dtype, const void* from, int64_t count) {
    if (from_dtype == to_dtype) return from;
    convert(from_dtype, from, to_dtype, bytes, count);
    return bytes;
  }
};

}  // namespace shardplan::kernels
