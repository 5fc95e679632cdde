#pragma once

#include <filesystem>

#include "shardplan/solver/problem.h"

namespace shardplan::solver {

// Reads an instance of the ASPLOS 2025 contest on intra-operator parallelism from its JSON file, gzipped or
// not. Edges with equal tables share one. Throws Error if the file is not such an instance.
Problem read_iopddl(const std::filesystem::path& path);

}  // namespace shardplan::solver
