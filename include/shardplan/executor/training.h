// Runs training steps. The first output of a step is its loss.
#pragma once

#include "shardplan/executor/executor.h"

namespace shardplan {

// The outputs of any graph on one device, through all its microbatches.
std::vector<Value> run_unsharded(const Graph& graph, Values sources);

// Gives each parameter, and the optimizer's state, the value that a step's outputs have for it.
void feed_back(const Graph& graph, const std::vector<Value>& outputs, Values& sources);

struct TrainingRun {
  std::vector<double> losses;  // Of each step, before its update.
  RunResult last;
};

// Each step has the same inputs, and starts from what the one before left. Throws as execute and verify do.
TrainingRun take_steps(const Plan& plan, const Values& sources, int64_t steps, bool verifies = false);

}  // namespace shardplan
