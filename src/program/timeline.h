// One compute stream runs the instructions in order, and hands the steps that overlap to the links. Each link
// does one thing at a time: of all that is ready, what the stream will need first.
#pragma once

#include "program/prices.h"

namespace shardplan {

// Fills in the spans, and the seconds of the step, its kernels and its links. The prices are by position.
void run_timeline(const Program& program, const Schedule& schedule, const std::vector<Price>& prices,
                  int64_t microbatches, Forecast& result);

}  // namespace shardplan
