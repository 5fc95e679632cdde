#pragma once

#include "planner/outcome.h"

namespace shardplan {

// By the search that the options name.
std::optional<Outcome> search_mesh(Task task);

}  // namespace shardplan
