#pragma once

#include <cstdint>
#include <string_view>

namespace shardplan {

// How the devices' parts of a pending reduction combine into the true value.
enum class Merge : uint8_t {
  kSum,
  kProduct,
  kMax,
  kMin,
  kBits,  // Bitwise or. One device holds the value and the rest hold zero bits, so it arrives bit for bit.
  kBest,  // Each element is a ranked list of (value, index) pairs, and the best pairs are kept.
};

std::string_view name_of(Merge merge);
Merge parse_merge(std::string_view name);

}  // namespace shardplan
