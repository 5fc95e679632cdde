// A tensor goes from one placement to another a slab at a time. A slab is a stretch of the whole tensor's
// bytes in row-major order. Ranks keep their elements in that order too, so a rank's share of a slab is one
// stretch of its file, and takes one read or write however short the rows are.
//
// Where both placements cut the columns at the same places, the lanes between those are taken as tensors of
// their own. A slab then reaches fewer ranks, and gives each more.
#pragma once

#include "checkpoint/placement.h"
#include "checkpoint/safetensors.h"

namespace shardplan {

// The ranks that hold exactly the same elements.
struct Holders {
  int64_t position;  // Of the first.
  std::vector<int64_t> ranks;
};

// A range of each dimension.
using Window = std::vector<Range>;

// What some holders have of a slab.
class Share {
 public:
  // Each dimension is the splits that lie end to end along it.
  void find(const std::vector<std::vector<Split>>& dims, int64_t position, const Window& slab);

  // Within the holders' own bytes of the tensor.
  int64_t offset() const { return offset_; }
  int64_t size() const { return size_; }
  bool meets(const Share& other) const;
  // Where it starts in the slab, if it is one stretch there too.
  std::optional<int64_t> stretch() const;
  // Copies its bytes of these rows of the slab, to or from `packed`. Returns where they end there.
  char* copy(Range rows, char* slab, char* packed, bool gathers) const;

 private:
  char* copy(size_t dim, Range range, char* slab, char* packed, bool gathers) const;

  std::vector<std::vector<Range>> ranges_;  // Within the slab.
  Shape strides_;
  size_t last_cut_ = 0;  // It has all of each later dimension.
  int64_t offset_ = 0;
  int64_t size_ = 0;
};

// Shares of one slab, packed end to end. They are copied together, a few rows at a time, since narrow ones
// would each fetch the same cache lines again.
class Batch {
 public:
  // Returns its bytes, which move when the next is added.
  std::span<char> add(const Share& share);
  void clear();
  bool is_full() const;
  size_t size() const { return shares_.size(); }
  const Share& share(size_t index) const { return shares_[index]; }
  std::span<char> bytes(size_t index);

  void gather(char* slab, const Window& window) { copy(slab, window, true); }
  void scatter(char* slab, const Window& window) { copy(slab, window, false); }

 private:
  void copy(char* slab, const Window& window, bool gathers);

  std::vector<Share> shares_;
  Shape starts_ = {0};
  std::vector<char> packed_;
};

// Both placements of a tensor that is not empty, as a tensor of bytes.
class Transfer {
 public:
  struct Side {
    std::vector<std::vector<Split>> dims;
    std::vector<Holders> holders;
  };

  // Throws Error if either would cut a byte in two.
  Transfer(const StoredType& type, const Placement& from, const Placement& to, int64_t largest_slab);

  const Side& from() const { return from_; }
  const Side& to() const { return to_; }
  int64_t slab_count() const { return element_count(slabs_); }
  Window slab(int64_t index) const;

 private:
  void cut_into_slabs(int64_t largest);

  Side from_;
  Side to_;
  Shape shape_;
  Shape slab_shape_;
  Shape slabs_;  // Along each dimension.
};

int64_t size_of(const Window& window);

}  // namespace shardplan
