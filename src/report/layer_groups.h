#pragma once

#include "report/entries.h"

namespace shardplan {

// The entries of one pass that belong to a layer, or a run of those that belong to none. Each step is an
// entry of its own here, with no op.
struct Layer {
  int number = -1;
  std::vector<Entry> entries;
};

// Layers that do the same in the same layouts.
using LayerGroup = std::vector<Layer>;

// By pass, in the order in which they first run.
std::array<std::vector<LayerGroup>, 3> layer_groups(const Plan& plan, const Forecast& forecast);

}  // namespace shardplan
