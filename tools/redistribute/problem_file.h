#pragma once

#include "shardplan/layout/tensor_layout.h"

namespace shardplan::cli {

struct RedistributionProblem {
  std::string id;  // As JSON text.
  TensorLayout from;
  TensorLayout to;
};

// Reads the JSON Lines format that docs/redistribution.md describes. Errors name the file and the line.
std::vector<RedistributionProblem> read_problems(const std::string& path);

}  // namespace shardplan::cli
