#pragma once

#include <functional>

#include "executor/transport.h"
#include "shardplan/redistribute/redistribute.h"

namespace shardplan {

// All that a step needs to know of the elements that it moves.
struct Elements {
  int64_t bytes = 0;
  // Called only where a reduction is pending.
  std::function<void(Merge merge, const std::byte* from, std::byte* into, int64_t count)> merge;
  std::function<void(Merge merge, std::byte* into, int64_t count)> fill_identity;
};

// Carries out one step on all devices, and ends it on the transport. Buffers are listed by position: `from`
// in the mesh of step.from, and `to`, which start out undefined, in that of step.to.
void run_step(const Step& step, const Elements& elements, std::span<const std::byte* const> from,
              std::span<std::byte* const> to, Transport& transport);

}  // namespace shardplan
