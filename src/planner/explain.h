#pragma once

#include "planner/choose.h"

namespace shardplan {

// Throws Error unless the name is that of a tensor or an op.
void require_explainable(const Graph& reference, const std::string& name);

// Searches again and again, each time ruling out the layouts that the tensor or op has had so far.
Explanation explain_choice(const Brief& brief, const Choice& chosen, const std::string& name);

// Why nothing fits, and what would.
std::string explain_misfit(const Brief& brief, const Choice& smallest);

}  // namespace shardplan
