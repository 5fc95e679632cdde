#pragma once

#include "shardplan/program/forecast.h"

namespace shardplan {

using MemoryKind = int64_t MemoryUse::*;

// What the fullest device holds through a step, by the accounting that gives a forecast its peak.
struct MemoryHistory {
  std::vector<MemoryUse> uses;  // At the start, and then during each instruction.
  size_t peak = 0;              // The first of those that hold the most.
  // What is live then, largest first.
  std::vector<std::pair<BufferId, MemoryKind>> live_at_peak;
};

MemoryHistory memory_history(const Graph& graph, const Program& program, const Cluster& cluster);

}  // namespace shardplan
