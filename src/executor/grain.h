#pragma once

#include <cstdint>

namespace shardplan {

// How many devices are worth handing to a thread, if each takes as long as it does to move so many bytes.
constexpr int64_t devices_per_piece(double bytes) {
  constexpr double kPiece = 1 << 20, kOverhead = 1 << 14;
  return 1 + static_cast<int64_t>(kPiece / (bytes + kOverhead));
}

}  // namespace shardplan
