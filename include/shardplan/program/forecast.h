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

// Bytes on the fullest device, by what they are for.
struct MemoryUse {
  int64_t parameters = 0;  // As stored, with constants.
  int64_t gradients = 0;
  int64_t optimizer_state = 0;
  int64_t activations = 0;  // Inputs, and what the forward pass keeps for the backward one.
  int64_t temporaries = 0;

  int64_t total() const { return parameters + gradients + optimizer_state + activations + temporaries; }
};

// Seconds from the start of the step. With microbatches, those of the last.
struct Span {
  double start = 0;
  double end = 0;
};

// What a program will take.
struct Forecast {
  std::vector<Cost> costs;  // By instruction,
  std::vector<Span> spans;  // as are these.
  double seconds = 0;
  // How long the kernels and the links are busy. Whatever of `seconds` is not compute is spent waiting.
  double compute_seconds = 0;
  double communication_seconds = 0;
  int64_t received_bytes = 0;
  int64_t expected_bytes = 0;
  int64_t collectives = 0;
  int64_t peak_bytes = 0;              // On the fullest device.
  std::vector<BufferId> live_at_peak;  // Largest first.
  MemoryUse at_peak;
};

Forecast forecast(const Graph& graph, const Program& program, const Cluster& cluster);

// On the fullest device.
int64_t bytes_of(const Graph& graph, const Buffer& buffer);

}  // namespace shardplan
