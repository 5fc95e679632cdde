// Timelines in the Chrome trace format, which Perfetto opens. Each device is a process, with a track for its
// kernels and others for its collectives. A long trace has only the first devices, and says so. With
// microbatches, a trace has the last of them and the update.
#pragma once

#include "shardplan/program/plan.h"

namespace shardplan {

// Every device is given the busiest one's times.
std::string predicted_trace(const Plan& plan);

// From the spans of a run.
std::string measured_trace(const Plan& plan, const std::vector<std::vector<Span>>& spans);

}  // namespace shardplan
