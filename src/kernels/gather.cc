#include "common/fail.h"
#include "kernels/block_copy.h"
#include "kernels/convert.h"
#include "kernels/loops.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {
namespace {

// Strides count elements.
using GatherLoops = LoopNest<3>;
enum Operand { kTable, kIndices, kOut };

constexpr int64_t kNotHeld = -1;

int64_t stride_of(const Shape& shape, int dim) { return dim < 0 ? 0 : Lines(shape, dim).inner; }

// Turns indices into offsets in the table, a chunk at a time.
class Resolver {
 public:
  Resolver(const Shape& table_shape, const Array& indices, const Lookup& lookup)
      : table_shape_(table_shape), indices_(indices), lookup_(lookup) {}

  // The offsets for `count` indices or tuples that are `step` apart, with kNotHeld where the table lacks one.
  const int64_t* offsets(int64_t start, int64_t step, int64_t count) {
    const std::array<int64_t, 3> request = {start, step, count};
    if (request == resolved_) return offsets_.data();
    std::fill_n(offsets_.begin(), count, 0);
    for (const Lookup::Addressed& addressed : lookup_.addressed) {
      with_integer_type(indices_.dtype(), [&]<class Index>() {
        add_offsets(addressed, indices_.data<Index>() + start, step, count);
      });
      if (lookup_.tuples) ++start;
    }
    resolved_ = request;
    return offsets_.data();
  }

  void check_all() {
    const int64_t step = lookup_.tuples ? std::ssize(lookup_.addressed) : 1;
    const int64_t total = step == 0 ? 0 : indices_.size() / step;
    for (int64_t done = 0; done < total; done += kChunk)
      offsets(done * step, step, std::min(kChunk, total - done));
  }

 private:
  template <class Index>
  void add_offsets(const Lookup::Addressed& addressed, const Index* indices, int64_t step, int64_t count) {
    // In unsigned arithmetic, one comparison checks both ends of a range.
    const uint64_t full_extent = addressed.full_extent;
    const uint64_t first = addressed.first;
    const uint64_t held = table_shape_[addressed.dim];
    const uint64_t stride = stride_of(table_shape_, addressed.dim);
    for (int64_t i = 0; i < count; ++i) {
      const Index index = indices[i * step];
      const uint64_t position = static_cast<uint64_t>(index) + (std::cmp_less(index, 0) ? full_extent : 0);
      if (position >= full_extent) out_of_range(index, full_extent);
      // kNotHeld is all ones, so it can be set without a branch, which a split table would make
      // unpredictable.
      const uint64_t missing = static_cast<uint64_t>(position - first >= held) | (offsets_[i] == kNotHeld);
      offsets_[i] = static_cast<int64_t>((offsets_[i] + (position - first) * stride) | -missing);
    }
  }

  template <class Index>
  [[noreturn]] static void out_of_range(Index index, uint64_t extent) {
    throw Failure(fmt::format("index {} is out of range for a dimension of size {}", +index, extent));
  }

  const Shape& table_shape_;
  const Array& indices_;
  const Lookup& lookup_;
  std::array<int64_t, 3> resolved_ = {0, 0, 0};
  std::array<int64_t, kChunk> offsets_;
};

// `count` consecutive blocks of the output. Block i is at table_start + i * table_step + offsets[i].
struct Blocks {
  int64_t table_start;
  int64_t table_step;
  const int64_t* offsets;
  int64_t out_start;
  int64_t count;
};

// The output, as blocks that one index selects and that are contiguous in the table.
class BlockWalk {
 public:
  BlockWalk(const Shape& table_shape, const Array& indices, const Lookup& lookup, const Shape& out_shape)
      : resolver_(table_shape, indices, lookup), empty_(std::ranges::count(out_shape, 0) > 0) {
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
    if (empty_) return resolver_.check_all();
    loops_.for_each([&](GatherLoops::Offsets at) {
      for (int64_t done = 0; done < run_.extent; done += kChunk) {
        const int64_t count = std::min(kChunk, run_.extent - done);
        const int64_t* offsets = resolver_.offsets(at[kIndices], run_.strides[kIndices], count);
        body(Blocks{at[kTable], run_.strides[kTable], offsets, at[kOut], count});
        GatherLoops::advance(at, run_, count);
      }
    });
  }

 private:
  Resolver resolver_;
  bool empty_;
  GatherLoops loops_;
  GatherLoops::Loop run_ = {1, {}};
  int64_t block_size_ = 1;
};

template <class Copy>
void copy_blocks(Copy copy, const Blocks blocks, const std::byte* table, std::byte* out,
                 int64_t element_bytes) {
  std::byte* to = out + blocks.out_start * element_bytes;
  for (int64_t i = 0; i < blocks.count; ++i, to += copy.size()) {
    if (blocks.offsets[i] == kNotHeld) {
      std::memset(to, 0, copy.size());
    } else {
      copy(to, table + (blocks.table_start + i * blocks.table_step + blocks.offsets[i]) * element_bytes);
    }
  }
}

}  // namespace

void gather(const Array& table, const Array& indices, const Lookup& lookup, Array& out) {
  const int64_t element_bytes = size_of(table.dtype());
  BlockWalk walk(table.shape(), indices, lookup, out.shape());
  with_block_copy(walk.block_size() * element_bytes, [&](auto copy) {
    walk.for_each(
        [&](const Blocks& blocks) { copy_blocks(copy, blocks, table.bytes(), out.bytes(), element_bytes); });
  });
}

void gather_mask(const Shape& table_shape, const Array& indices, const Lookup& lookup, Array& held) {
  BlockWalk walk(table_shape, indices, lookup, held.shape());
  walk.for_each([&](const Blocks& blocks) {
    bool* to = held.data<bool>() + blocks.out_start;
    for (int64_t i = 0; i < blocks.count; ++i) {
      to = std::fill_n(to, walk.block_size(), blocks.offsets[i] != kNotHeld);
    }
  });
}

}  // namespace shardplan::kernels
