#pragma once

#include "shardplan/export/mindspore.h"
#include "shardplan/graph/training.h"

namespace shardplan {

struct StrategyPins {
  std::vector<Pin> pins;            // They name no axis, so they suit any mesh of the file's devices.
  std::vector<std::string> unused;  // The file's other names.
};

// Pins the model's parameters where the file stores them. For a training step, it also pins the optimizer's
// state and the compute copies that the file has. Throws Error if it has several stages, or none of the
// parameters.
StrategyPins strategy_pins(const StrategyFile& file, const Graph& model, const StepOptions* step = nullptr);

}  // namespace shardplan
