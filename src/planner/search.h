#pragma once

#include "planner/catalog.h"
#include "planner/deadline.h"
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

bool is_better(const Outcome& a, const Outcome& b);

// Returns nothing once it is clear that no plan on this mesh is much faster than `seconds_to_beat`.
std::optional<Outcome> search_mesh(Catalog& catalog, Pins pins, const PlanOptions& options, Deadline deadline,
                                   std::optional<double> seconds_to_beat);

}  // namespace shardplan
