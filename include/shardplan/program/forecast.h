#pragma once

#include "shardplan/program/program.h"

namespace shardplan {

// Of one instruction, on the busiest device.
struct Cost {
  double seconds = 0;
  // At most, and on average over uniform indices. These differ only where a Gather routes its rows.
  int64_t received_bytes = 0;
  int64_t expected_bytes = 0;
  std::optional<StepKind> collective;
};

// Of one node, with the messages that its devices send each other.
Cost cost_of(const NodeView& view, const Sharding& sharding, const Cluster& cluster);

// What a program will take, with its instructions running one after another.
struct Forecast {
  std::vector<Cost> costs;  // By instruction.
  double seconds = 0;
  int64_t received_bytes = 0;
  int64_t expected_bytes = 0;
  int64_t collectives = 0;
  int64_t peak_bytes = 0;              // On the fullest device.
  std::vector<BufferId> live_at_peak;  // Largest first.
};

Forecast forecast(const Graph& graph, const Program& program, const Cluster& cluster);

// On the fullest device.
int64_t bytes_of(const Graph& graph, const Buffer& buffer);

}  // namespace shardplan
