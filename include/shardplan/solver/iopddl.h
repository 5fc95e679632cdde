#pragma once

#include <string_view>

#include "shardplan/solver/problem.h"

namespace shardplan::solver {

// Reads an instance of the ASPLOS 2025 contest on intra-operator parallelism from its JSON text.
// Edges with equal tables share one. Throws Error if the text is not such an instance.
Problem parse_iopddl(std::string_view text);

}  // namespace shardplan::solver
