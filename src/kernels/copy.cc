// Kernels that are strided copies.
#include <bit>
#include <cstdlib>
#include <numeric>

#include "kernels/block_copy.h"
#include "kernels/convert.h"
#include "kernels/loops.h"
#include "kernels/sink.h"
#include "kernels/transpose.h"
#include "kernels/vectorised.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {
namespace {

// Strides are in bytes.
using CopyLoops = LoopNest<2>;
using Loop = CopyLoops::Loop;
enum Side { kFrom, kTo };

constexpr int64_t kTransposePatch = 16;
constexpr int64_t kFewestRepeats = 8;
constexpr int64_t kRepeatedBytes = 1024;

// Writes `count` copies of one block side by side. Once there are enough, they are copied as a whole.
template <class Copy>
void repeat(Copy copy, const std::byte* __restrict block, std::byte* __restrict to, int64_t count,
            int64_t enough) {
  for (int64_t i = 0; i < std::min(count, enough); ++i) copy(to + i * copy.size(), block);
  for (int64_t done = enough; done < count; done += enough) {
    std::memcpy(to + done * copy.size(), to, std::min(enough, count - done) * copy.size());
  }
}

template <class Copy>
[[gnu::noinline]] void copy_plane(Copy copy, const std::byte* from, std::byte* to, Loop rows, Loop columns) {
  const auto for_each_row = [&](const auto& copy_row) {
    for (int64_t row = 0; row < rows.extent; ++row)
      copy_row(from + row * rows.strides[kFrom], to + row * rows.strides[kTo]);
  };
  if (columns.strides == CopyLoops::Offsets{0, copy.size()} && columns.extent >= kFewestRepeats) {
    const int64_t enough = ceil_div(kRepeatedBytes, copy.size());
    for_each_row([&](const std::byte* source, std::byte* target) {
      repeat(copy, source, target, columns.extent, enough);
    });
  } else {
    for_each_row([&](const std::byte* source, std::byte* target) {
      for (int64_t i = 0; i < columns.extent; ++i)
        copy(target + i * columns.strides[kTo], source + i * columns.strides[kFrom]);
    });
  }
}

// The source is adjacent along `across`, and the target along `down`.
void transpose_planes(const CopyLoops& loops, const std::byte* from, std::byte* to, Loop down, Loop across,
                      int64_t block, const Sink& sink) {
  loops.for_each([&](const auto& at) {
    transpose_matrix({from + at[kFrom], down.strides[kFrom], to + at[kTo], across.strides[kTo], down.extent,
                      across.extent},
                     block, sink);
  });
}

void run_copy(CopyLoops& loops, const std::byte* from, std::byte* to, int64_t element_bytes) {
  Sink sink(loops.positions() * element_bytes);
  const int64_t block = element_bytes * loops.take_run({element_bytes, element_bytes});
  if (sink.streams() && block >= kRepeatedBytes) {
    return loops.for_each([&](const auto& at) { sink.copy(to + at[kTo], from + at[kFrom], block); });
  }
  const Loop columns = loops.take_inner();
  Loop rows = {1, {}};
  if (block < kCacheLine && std::abs(columns.strides[kFrom]) > block) {
    rows = loops.take_if([&](const auto& strides) { return strides[kFrom] == block; });
  }
  const bool transposes = rows.extent > 1;
  const bool is_adjacent = columns.strides[kTo] == block;
  // Short rows with no gap between them are written together.
  const bool has_long_runs = columns.extent >= kTransposePatch ||
                             (rows.extent >= kTransposePatch && rows.strides[kTo] == block * columns.extent);
  if (transposes && is_adjacent && block <= 8 && std::has_single_bit<uint64_t>(block) && has_long_runs) {
    return transpose_planes(loops, from, to, columns, rows, block, sink);
  }
  if (!transposes) rows = loops.take_inner();

  // Other transpositions go patch by patch, so that each cache line is used up before it is evicted.
  int64_t width = transposes ? std::min(kTransposePatch, columns.extent) : columns.extent;
  int64_t height = transposes ? kTransposePatch * kTransposePatch / width : rows.extent;
  const bool streams = sink.streams() && !transposes && is_adjacent &&
                       (rows.extent == 1 || rows.strides[kTo] == block * columns.extent);
  if (streams) {
    width = std::min(width, Sink::kPiece / block);
    height = Sink::kPiece / block / width;
  }
  with_block_copy(block, [&](auto copy) {
    loops.for_each([&](const auto& origin) {
      for_each_patch(origin, rows, height, columns, width, [&](const auto& at, int64_t tall, int64_t wide) {
        const auto make = [&](std::byte* place) {
          copy_plane(copy, from + at[kFrom], place, {tall, rows.strides}, {wide, columns.strides});
        };
        streams ? sink.fill(to + at[kTo], tall * wide * block, make) : make(to + at[kTo]);
      });
    });
  });
}

// At most a chunk of values, which wrap as T does.
template <class T>
void count_from(int64_t first, int64_t count, DType dtype, std::byte* to) {
  ChunkBuffer buffer;
  const bool is_direct = is_integer(dtype) && size_of(dtype) == sizeof(T);
  auto* values = reinterpret_cast<std::make_unsigned_t<T>*>(is_direct ? to : buffer.bytes);
  vectorised([=] { std::iota(values, values + count, static_cast<std::make_unsigned_t<T>>(first)); });
  if (!is_direct) convert(dtype_of<T>(), values, dtype, to, count);
}

}  // namespace

void copy_box(const std::byte* from, std::span<const int64_t> from_strides, std::byte* to,
              std::span<const int64_t> to_strides, std::span<const int64_t> shape, int64_t element_bytes) {
  if (element_bytes == 0 || std::ranges::find(shape, 0) != shape.end()) return;
  CopyLoops loops;
  for (size_t dim = shape.size(); dim-- > 0;) {
    // The stride of a dimension of one element may be anything, such as a slice's huge step.
    if (shape[dim] == 1) continue;
    loops.add_outer(shape[dim], {from_strides[dim] * element_bytes, to_strides[dim] * element_bytes});
  }
  run_copy(loops, from, to, element_bytes);
}

void tile(const Array& in, Array& out) {
  if (out.size() == 0) return;
  const int64_t element_bytes = size_of(in.dtype());
  CopyLoops loops;
  int64_t from_stride = element_bytes;
  int64_t to_stride = element_bytes;
  for (size_t dim = in.shape().size(); dim-- > 0;) {
    const int64_t extent = in.shape()[dim];
    loops.add_outer(extent, {from_stride, to_stride});
    loops.add_outer(out.shape()[dim] / extent, {0, to_stride * extent});
    from_stride *= extent;
    to_stride *= out.shape()[dim];
  }
  run_copy(loops, in.bytes(), out.bytes(), element_bytes);
}

void transpose(const Array& in, std::span<const int64_t> order, Array& out) {
  if (out.size() == 0) return;
  const int64_t element_bytes = size_of(in.dtype());
  CopyLoops loops;
  int64_t to_stride = element_bytes;
  for (size_t dim = order.size(); dim-- > 0;) {
    const Lines lines(in.shape(), static_cast<int>(order[dim]));
    loops.add_outer(lines.extent, {lines.inner * element_bytes, to_stride});
    to_stride *= lines.extent;
  }
  run_copy(loops, in.bytes(), out.bytes(), element_bytes);
}

void iota(int axis, int64_t first, Array& out) {
  if (out.size() == 0) return;
  const Lines lines(out.shape(), axis);
  const int64_t element_bytes = size_of(out.dtype());
  // One ramp is converted and then broadcast, unless it is the whole output.
  const bool repeats = lines.count() > 1;
  Array ramp = repeats ? Array(out.dtype(), {lines.extent}) : Array();
  std::byte* target = repeats ? ramp.bytes() : out.bytes();
  // Few processors convert vectors of int64.
  const bool is_small =
      first >= 0 && lines.extent <= INT32_MAX - first && !(is_integer(out.dtype()) && element_bytes == 8);
  Sink sink(lines.extent * element_bytes);
  for (int64_t done = 0; done < lines.extent; done += kChunk) {
    const int64_t count = std::min(kChunk, lines.extent - done);
    const auto start = static_cast<int64_t>(static_cast<uint64_t>(first) + done);
    sink.fill(target + done * element_bytes, count * element_bytes, [&](std::byte* place) {
      (is_small ? count_from<int32_t> : count_from<int64_t>)(start, count, out.dtype(), place);
    });
  }
  if (!repeats) return;
  using Three = std::array<int64_t, 3>;
  copy_box(ramp.bytes(), Three{0, 1, 0}, out.bytes(), Three{lines.extent * lines.inner, lines.inner, 1},
           Three{lines.outer, lines.extent, lines.inner}, element_bytes);
}

}  // namespace shardplan::kernels
