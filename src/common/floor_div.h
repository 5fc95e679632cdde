#pragma once

#include <cstdint>

namespace shardplan {

// Rounds down, whatever the signs.
constexpr int64_t floor_div(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace shardplan
