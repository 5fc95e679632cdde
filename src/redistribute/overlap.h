// What the tiles of two layouts have in common, for any two layouts of as many elements.
#pragma once

#include "shardplan/redistribute/rank_step.h"

namespace shardplan {

// The indices that some digits give to one position.
struct Holding {
  std::span<const Digit> digits;
  int64_t position;
};

// How many indices below `extent` both hold. A pattern that repeats is counted once.
int64_t count_shared(Holding a, Holding b, int64_t extent);

class Overlaps {
 public:
  // A source tile, named by the first position that holds it, and how much of it a target tile needs.
  struct Share {
    int64_t tile;
    int64_t count;
  };

  Overlaps(const TensorLayout& from, const TensorLayout& to);

  // The source tiles that a target position needs anything of. Valid until the next call.
  const std::vector<Share>& shares_of(int64_t to_position);
  // The most that any two tiles share.
  int64_t largest_share();
  // Where the elements that two positions share lie in the buffer of each.
  std::vector<Copy> copies(int64_t from_position, int64_t to_position) const;

 private:
  // Both layouts are products of splits of the same extents.
  struct Factor {
    Split from;
    Split to;
    std::vector<DeviceAxis> to_axes;
    std::vector<std::optional<std::vector<Share>>> shares;  // By target tile, as they are asked for.
  };

  static const std::vector<Share>& shares_in(Factor& factor, int64_t to_position);

  std::vector<Factor> factors_;  // Minor first.
  std::vector<Share> shares_;
};

}  // namespace shardplan
