#pragma once

#include "shardplan/program/program.h"

namespace shardplan {

// The buffers of one parameter in a training step, or -1 for those that it lacks.
struct ParameterBuffers {
  BufferId stored = -1;
  BufferId use = -1;  // As its first reader in the forward pass takes it.
  BufferId gradient = -1;
  BufferId state = -1;
};

std::map<TensorId, ParameterBuffers> buffers_by_parameter(const Graph& graph, const Program& program);

}  // namespace shardplan
