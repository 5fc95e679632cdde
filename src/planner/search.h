#pragma once

#include "planner/fitting.h"

namespace shardplan {

// By the search that the options name.
std::optional<Outcome> search_mesh(Task task);
// The same, which also tells what it proved.
std::optional<Outcome> search_mesh(Task task, Proof& proof);

}  // namespace shardplan
