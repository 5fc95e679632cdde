// One order for every dtype and every stage of a ranking, so that no answer depends on how an axis was split.
#pragma once

#include <limits>

#include "kernels/types.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {

// Maps an element's bits to an integer key. Better elements have lower keys, and ties have equal keys.
template <class Bits, bool IsFloat>
struct Order {
  using Key = Bits;
  static constexpr bool kIsFloat = IsFloat;
  static constexpr Key kBest = std::numeric_limits<Key>::min();
  static constexpr Key kWorst = std::numeric_limits<Key>::max();

  Key flip = 0;      // The bits to invert first.
  Key infinity = 0;  // Larger magnitudes are NaN.
  Key nan_key = 0;

  explicit Order(const Ranking& ranking) {
    if constexpr (IsFloat) {
      flip = ranking.largest ? kBest : 0;
      infinity = static_cast<Key>(infinity_bits(ranking.dtype));
      nan_key = ranking.nan_wins || ranking.largest ? kBest : kWorst;
    } else {
      flip = static_cast<Key>((is_signed(ranking.dtype) ? 0 : kBest) ^ (ranking.largest ? -1 : 0));
    }
  }

  Key key(Bits bits) const {
    const auto flipped = static_cast<Key>(bits ^ flip);
    if constexpr (!IsFloat) return flipped;
    // From sign and magnitude to two's complement, which also makes the two zeros one.
    const auto magnitude = static_cast<Key>(bits & kWorst);
    const auto sign = static_cast<Key>(flipped >> std::numeric_limits<Key>::digits);
    return magnitude > infinity ? nan_key : static_cast<Key>((magnitude ^ sign) - sign);
  }

 private:
  static int64_t infinity_bits(DType dtype) {
    if (dtype == DType::kFloat16) return 0x7c00;
    if (dtype == DType::kBFloat16) return 0x7f80;
    return dtype == DType::kFloat32 ? 0x7f800000 : 0x7ff0000000000000;
  }
};

template <class Action>
void with_order(const Ranking& ranking, const Action& action) {
  with_bits_type(ranking.dtype, [&]<class Bits>() {
    if constexpr (sizeof(Bits) > 1) {
      if (is_float(ranking.dtype)) return action(Order<Bits, true>(ranking));
    }
    action(Order<Bits, false>(ranking));
  });
}

// One place in a ranked list. Lists are packed, so their entries are not aligned.
template <class Bits>
struct [[gnu::packed, gnu::may_alias]] Entry {
  Bits value = 0;
  int64_t index = -1;

  bool is_blank() const { return index < 0; }
};

}  // namespace shardplan::kernels
