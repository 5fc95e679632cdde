#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace shardplan::solver {

// The standard distributions differ between libraries, and an answer must not.
class Random {
 public:
  explicit Random(uint32_t seed) : engine_(seed) {}

  int below(int count) { return (uint64_t{static_cast<uint32_t>(engine_())} * count) >> 32; }
  double between(double low, double high) { return low + (high - low) * 0x1p-32 * engine_(); }
  std::vector<int> permutation(int count) {
    std::vector<int> order(count);
    for (int i = 0; i < count; ++i) {
      const int other = below(i + 1);
      order[i] = order[other];
      order[other] = i;
    }
    return order;
  }

 private:
  std::mt19937 engine_;
};

}  // namespace shardplan::solver
