#pragma once

#include <chrono>

#include "planner/catalog.h"
#include "planner/pins.h"
#include "shardplan/planner/planner.h"

namespace shardplan {

// The fastest program found that fits, or else the smallest found.
struct Outcome {
  Program program;
  Forecast forecast;
  double gap = 0;
  bool fits = false;
  bool proven_not_to_fit = false;
};

using Deadline = std::optional<std::chrono::steady_clock::time_point>;

Outcome search_mesh(Catalog& catalog, Pins pins, const PlanOptions& options, Deadline deadline);

}  // namespace shardplan
