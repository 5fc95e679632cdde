#pragma once

#include "executor/mailbox.h"
#include "executor/regions.h"

namespace shardplan {

// Plays every rank's part in a step to the letter, padding and rings included, and ends the step on the
// mailbox. That proves the parts and their traffic, which a transport takes on trust. Buffers are listed by
// position: `from` in the mesh of step.from, and `to`, which start out undefined, in that of step.to.
void play_rounds(const Step& step, const Elements& elements, std::span<const std::byte* const> from,
                 std::span<std::byte* const> to, Mailbox& mailbox);

}  // namespace shardplan
