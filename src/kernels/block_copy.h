// Copies of a size that is known only at run time, but is the same over a whole loop.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace shardplan::kernels {

template <int64_t Size>
struct ExactCopy {
  static constexpr int64_t size() { return Size; }
  void operator()(std::byte* to, const std::byte* from) const { std::memcpy(to, from, Size); }
};

// Any size from Piece to twice that, as two moves that may overlap.
template <int64_t Piece>
struct PairedCopy {
  int64_t bytes;
  int64_t size() const { return bytes; }
  void operator()(std::byte* to, const std::byte* from) const {
    std::memcpy(to, from, Piece);
    std::memcpy(to + bytes - Piece, from + bytes - Piece, Piece);
  }
};

struct LongCopy {
  int64_t bytes;
  int64_t size() const { return bytes; }
  void operator()(std::byte* to, const std::byte* from) const { std::memcpy(to, from, bytes); }
};

inline constexpr int64_t kLongestInlineMove = 64;

// Calls action(copy) with the fastest of the above. Calling memcpy costs more than moving a short block.
template <int64_t Size = 1, class Action>
void with_block_copy(int64_t bytes, const Action& action) {
  if constexpr (Size > kLongestInlineMove) {
    action(LongCopy{bytes});
  } else {
    if (bytes == Size) return action(ExactCopy<Size>{});
    if constexpr (Size > 1) {
      if (bytes < 2 * Size) return action(PairedCopy<Size>{bytes});
    }
    with_block_copy<2 * Size>(bytes, action);
  }
}

}  // namespace shardplan::kernels
