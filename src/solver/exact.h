#pragma once

#include <vector>

#include "shardplan/solver/solver.h"

// The problem as it was given, in exact integers.
namespace shardplan::solver {

// Throws Error if the problem is malformed.
void validate(const Problem& problem);

// The cost and memory of a choice, with no claim about other choices.
struct Assessment {
  Solution solution;
  bool uses_forbidden = false;
};
Assessment assess(const Problem& problem, std::vector<int> choice);

// No choice has a lower peak than every hold at its smallest.
int64_t peak_floor(const Problem& problem);

// Each node's choice that holds least, whatever its neighbours choose.
std::vector<int> smallest_choices(const Problem& problem);

}  // namespace shardplan::solver
