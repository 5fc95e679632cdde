#include <limits>
#include <utility>

#include "common/fail.h"
#include "kernels/block_copy.h"
#include "kernels/convert.h"
#include "kernels/loops.h"
#include "kernels/sink.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {
namespace {

// Strides count elements.
using GatherLoops = LoopNest<3>;
enum GatherOperand { kTable, kIndices, kGathered };

// Look-ups over a wider span are worth asking for ahead of time.
constexpr uint64_t kCachedTableBytes = 2 << 20;

int64_t stride_of(const Shape& shape, int dim) { return dim < 0 ? 0 : Lines(shape, dim).inner; }

template <class Index>
[[noreturn]] void out_of_range(Index index, uint64_t extent) {
  throw Failure(fmt::format("index {} is out of range for a dimension of size {}", index, extent));
}

// The part of a dimension that the table holds. Unsigned, so that one comparison checks both ends of a range.
struct Window {
  uint64_t full_extent;
  uint64_t first;
  uint64_t held;
  uint64_t stride;

  // Sets `place` to the index's position in the window, and says whether it has one.
  bool locate(int64_t index, uint64_t& place) const {
    place = index - first;
    if (place < held) [[likely]]
      return true;
    const uint64_t position = index + (index < 0 ? full_extent : 0);
    if (position >= full_extent) out_of_range(index, full_extent);
    place = position - first;
    return place < held;
  }
};

// Presents indices of any dtype and stride as dense int64 indices into one window. Tuples become indices into
// the flattened table.
class IndexReader {
 public:
  IndexReader(const Shape& table_shape, const Array& indices, const Lookup& lookup)
      : table_shape_(table_shape), indices_(indices), lookup_(lookup) {}

  Window window() const {
    if (lookup_.addressed.size() == 1) return window_of(lookup_.addressed[0]);
    return {.full_extent = kNotHeld + uint64_t{1}, .first = 0, .held = kNotHeld, .stride = 1};
  }

  // At most a chunk of indices or tuples, `step` apart.
  const int64_t* read(int64_t start, int64_t step, int64_t count) {
    const bool single = lookup_.addressed.size() == 1;
    if (single && step == 1 && indices_.dtype() == DType::kInt64) return indices_.data<int64_t>() + start;
    // Where the table has outer dimensions, the same indices are asked for again and again.
    const std::array<int64_t, 3> request = {start, step, count};
    if (request != staged_request_) {
      single ? widen(start, step, count, staged_.data(), lookup_.addressed[0].full_extent)
             : flatten(start, step, count);
      staged_request_ = request;
    }
    return staged_.data();
  }

  void check_all() {
    const int64_t step = lookup_.tuples ? std::ssize(lookup_.addressed) : 1;
    const int64_t total = step == 0 ? 0 : indices_.size() / step;
    const Window range = window();
    for (int64_t done = 0; done < total; done += kChunk) {
      const int64_t count = std::min(kChunk, total - done);
      uint64_t place = 0;
      for (const int64_t index : std::span(read(done * step, step, count), count)) range.locate(index, place);
    }
  }

 private:
  // A flat index beyond any table.
  static constexpr int64_t kNotHeld = std::numeric_limits<int64_t>::max();

  Window window_of(const Lookup::Addressed& addressed) const {
    return {static_cast<uint64_t>(addressed.full_extent), static_cast<uint64_t>(addressed.first),
            static_cast<uint64_t>(table_shape_[addressed.dim]),
            static_cast<uint64_t>(stride_of(table_shape_, addressed.dim))};
  }

  void widen(int64_t start, int64_t step, int64_t count, int64_t* to, int64_t full_extent) const {
    with_integer_type(indices_.dtype(), [&]<class Index>() {
      for (int64_t i = 0; i < count; ++i) {
        const auto index = +indices_.data<Index>()[start + i * step];
        if (!std::in_range<int64_t>(index)) out_of_range(index, full_extent);
        to[i] = static_cast<int64_t>(index);
      }
    });
  }

  void flatten(int64_t start, int64_t step, int64_t count) {
    std::fill_n(staged_.begin(), count, 0);
    std::array<int64_t, kChunk> component;
    for (const Lookup::Addressed& addressed : lookup_.addressed) {
      widen(start++, step, count, component.data(), addressed.full_extent);
      const Window range = window_of(addressed);
      for (int64_t i = 0; i < count; ++i) {
        uint64_t place = 0;
        const bool held = range.locate(component[i], place) && staged_[i] != kNotHeld;
        staged_[i] = held ? staged_[i] + static_cast<int64_t>(place * range.stride) : kNotHeld;
      }
    }
  }

  const Shape& table_shape_;
  const Array& indices_;
  const Lookup& lookup_;
  std::array<int64_t, 3> staged_request_ = {0, 0, 0};
  std::array<int64_t, kChunk> staged_;
};

// Consecutive blocks of the output. Block i is at table_start + i * table_step, plus what its index adds.
struct Blocks {
  Window window;
  std::span<const int64_t> indices;
  int64_t table_start;
  int64_t table_step;
  int64_t out_start;
};

// The output, as blocks that one index selects and that are contiguous in the table.
class BlockWalk {
 public:
  BlockWalk(const Shape& table_shape, const Array& indices, const Lookup& lookup, const Shape& out_shape)
      : reader_(table_shape, indices, lookup), empty_(std::ranges::count(out_shape, 0) > 0) {
    if (empty_) return;
    int64_t out_stride = 1;
    for (size_t dim = out_shape.size(); dim-- > 0;) {
      loops_.add_outer(out_shape[dim], {stride_of(table_shape, lookup.table_dim[dim]),
                                        stride_of(indices.shape(), lookup.index_dim[dim]), out_stride});
      out_stride *= out_shape[dim];
    }
    block_size_ = loops_.take_run({1, 0, 1});
    run_ = loops_.take_inner();
  }

  int64_t block_size() const { return block_size_; }

  template <class Body>
  void for_each(const Body& body) {
    if (empty_) return reader_.check_all();
    const Window window = reader_.window();
    loops_.for_each([&](GatherLoops::Offsets at) {
      for (int64_t done = 0; done < run_.extent; done += kChunk) {
        const int64_t count = std::min(kChunk, run_.extent - done);
        const std::span indices(reader_.read(at[kIndices], run_.strides[kIndices], count), count);
        body(Blocks{window, indices, at[kTable], run_.strides[kTable], at[kGathered]});
        GatherLoops::advance(at, run_, count);
      }
    });
  }

 private:
  IndexReader reader_;
  bool empty_;
  GatherLoops loops_;
  GatherLoops::Loop run_ = {1, {}};
  int64_t block_size_ = 1;
};

// Long blocks of a large output.
struct StreamedCopy {
  const Sink* sink;
  int64_t bytes;
  int64_t size() const { return bytes; }
  void operator()(std::byte* to, const std::byte* from) const { sink->copy(to, from, bytes); }
};

// Not inlined, so that the loop has the registers to itself.
template <class Copy>
[[gnu::noinline]] void copy_blocks(Copy copy, const Blocks blocks, const std::byte* table, std::byte* to,
                                   int64_t element_bytes, bool prefetches) {
  const auto copy_all = [&](uint64_t stride, uint64_t step) {
    const uint64_t start = blocks.table_start * element_bytes;
    const auto copy_one = [&](size_t i) {
      if (uint64_t place = 0; blocks.window.locate(blocks.indices[i], place)) {
        copy(to + i * copy.size(), table + start + i * step + place * stride);
      } else {
        std::memset(to + i * copy.size(), 0, copy.size());
      }
    };
    const size_t count = blocks.indices.size();
    const size_t ahead = copy.size() > 256 ? 2 : 32;
    size_t i = 0;
    for (; prefetches && i + ahead < count; ++i) {
      if (const uint64_t place = blocks.indices[i + ahead] - blocks.window.first;
          place < blocks.window.held) {
        const std::byte* later = table + start + (i + ahead) * step + place * stride;
        __builtin_prefetch(later);
        if (copy.size() > 8) __builtin_prefetch(later + std::min<int64_t>(copy.size() - 1, 64));
      }
      copy_one(i);
    }
#pragma GCC unroll 4
    for (; i < count; ++i) copy_one(i);
  };
  const uint64_t stride = blocks.window.stride * element_bytes;
  // The fewer instructions a look-up takes, the more cache misses overlap, so the usual case gets constants.
  if (stride == copy.size() && blocks.table_step == 0) return copy_all(copy.size(), 0);
  copy_all(stride, blocks.table_step * element_bytes);
}

}  // namespace

void gather(const Array& table, const Array& indices, const Lookup& lookup, Array& out) {
  const int64_t element_bytes = size_of(table.dtype());
  BlockWalk walk(table.shape(), indices, lookup, out.shape());
  const int64_t block_bytes = walk.block_size() * element_bytes;
  const auto copy_with = [&](auto copy) {
    walk.for_each([&](const Blocks& blocks) {
      const bool prefetches = blocks.window.held * blocks.window.stride * element_bytes > kCachedTableBytes;
      copy_blocks(copy, blocks, table.bytes(), out.bytes() + blocks.out_start * element_bytes, element_bytes,
                  prefetches);
    });
  };
  const Sink sink(out.byte_size());
  if (sink.streams() && block_bytes >= 1024) return copy_with(StreamedCopy{&sink, block_bytes});
  with_block_copy(block_bytes, copy_with);
}

void gather_mask(const Shape& table_shape, const Array& indices, const Lookup& lookup, Array& held) {
  BlockWalk walk(table_shape, indices, lookup, held.shape());
  walk.for_each([&](const Blocks& blocks) {
    bool* to = held.data<bool>() + blocks.out_start;
    uint64_t place = 0;
    for (const int64_t index : blocks.indices)
      to = std::fill_n(to, walk.block_size(), blocks.window.locate(index, place));
  });
}

}  // namespace shardplan::kernels
