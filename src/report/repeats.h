#pragma once

#include <cstddef>
#include <vector>

namespace shardplan {

// Items begin <= i < end, each like the one a period before it. One that does not repeat is a single period.
struct Stretch {
  size_t begin;
  size_t end;
  size_t period;
};

// Cuts a sequence into stretches, those that save the most first, and returns them in order.
std::vector<Stretch> find_repeats(const std::vector<size_t>& kinds);

}  // namespace shardplan
