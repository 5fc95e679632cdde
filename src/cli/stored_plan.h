#pragma once

#include <filesystem>

#include "shardplan/program/plan.h"

namespace shardplan::cli {

// Reads the plan file of a command that writes `output`. Throws Error if that is the plan, or its weights.
Plan read_stored_plan(const std::string& file, const std::filesystem::path& output);

}  // namespace shardplan::cli
