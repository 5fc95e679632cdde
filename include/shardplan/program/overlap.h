#pragma once

#include "shardplan/program/forecast.h"

namespace shardplan {

// Which collectives may run beside compute.
enum class Overlap : uint8_t {
  kAll,
  kWeights,  // Those on parameters and their gradients, as in FSDP.
  kNone,
};
Overlap parse_overlap(std::string_view name);

// Starts a training step's redistributions early, waits for them late and buckets the small ones, as far as
// the memory allows. Returns the forecast of the program that results.
Forecast overlap_communication(const Graph& graph, Program& program, const Cluster& cluster, Overlap overlap,
                               int64_t memory_limit);

}  // namespace shardplan
