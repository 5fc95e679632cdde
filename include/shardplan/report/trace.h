// Timelines in the Chrome trace format, which Perfetto opens. Each device is a process, with a track for its
// kernels and others for its collectives. A long trace has only the first devices, and says so.
#pragma once

#include "shardplan/program/plan.h"

namespace shardplan {

// With microbatches, that of the last and the update. Every device is given the busiest one's times.
std::string predicted_trace(const Plan& plan);

// For each position in the mesh, a span for each instruction that it ran, in order. With microbatches, the
// repeated instructions come once for each.
std::string measured_trace(const Plan& plan, const std::vector<std::vector<Span>>& spans);

}  // namespace shardplan
