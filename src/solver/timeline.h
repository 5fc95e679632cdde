#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <vector>

namespace shardplan::solver {

// Bytes beyond the room at each point, as a segment tree that adds over intervals and finds the worst point.
class Timeline {
 public:
  explicit Timeline(const std::vector<int64_t>& excess)
      : leaves_(std::bit_ceil(excess.size())), worst_(2 * leaves_, kNoPoint), added_(2 * leaves_) {
    std::ranges::copy(excess, worst_.begin() + leaves_);
    for (size_t at = leaves_ - 1; at > 0; --at) refresh(at);
  }

  void add(int begin, int end, int64_t bytes) {
    for (size_t low = leaves_ + begin, high = leaves_ + end; low < high; low /= 2, high /= 2) {
      if (low % 2 == 1) add_below(low++, bytes);
      if (high % 2 == 1) add_below(--high, bytes);
    }
    for (size_t low = (leaves_ + begin) / 2, high = (leaves_ + end - 1) / 2; low > 0; low /= 2, high /= 2) {
      refresh(low);
      refresh(high);
    }
  }

  // The greatest excess, or 0 if everything fits.
  int64_t overflow() const { return std::max<int64_t>(worst_[1], 0); }

  int worst_point() const {
    size_t at = 1;
    while (at < leaves_) at = 2 * at + (worst_[2 * at + 1] > worst_[2 * at] ? 1 : 0);
    return at - leaves_;
  }

 private:
  static constexpr int64_t kNoPoint = std::numeric_limits<int64_t>::min() / 2;

  void add_below(size_t at, int64_t bytes) {
    worst_[at] += bytes;
    added_[at] += bytes;
  }
  void refresh(size_t at) { worst_[at] = std::max(worst_[2 * at], worst_[2 * at + 1]) + added_[at]; }

  size_t leaves_;
  std::vector<int64_t> worst_;
  std::vector<int64_t> added_;
};

}  // namespace shardplan::solver
