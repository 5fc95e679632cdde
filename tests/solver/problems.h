#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "shardplan/solver/solver.h"

// Seeded problems, and an oracle that shares no code with the solver.
namespace shardplan::solver {

// Up to 7 nodes of up to 4 choices, with every feature of the format: forbidden and negative costs, forcing,
// repeated and looping edges, shared tables, ties, empty and multiple holds, and limits that nothing meets.
Problem small_problem(uint32_t seed);

// Like the planner's: a chain of equal layers with residual connections and one node that every layer reads.
// Cheap choices hold much memory, and there is no limit.
Problem layered_problem(uint32_t seed, int nodes, int choices);

// A ring with chords and random tables, which the relaxation cannot solve without branching.
// Holds trade off against each other, and there is no limit.
Problem tangled_problem(uint32_t seed, int nodes, int choices);

struct Outcome {
  Total cost = 0;
  int64_t peak = 0;
  bool uses_forbidden = false;
};
Outcome outcome_of(const Problem& problem, const std::vector<int>& choice);
int64_t live_bytes(const Problem& problem, const std::vector<int>& choice, int64_t time);

void for_each_choice(const std::vector<int>& sizes,
                     const std::function<void(const std::vector<int>&)>& visit);

struct Truth {
  std::optional<Total> least_cost;  // Of those that fit.
  int64_t least_peak = 0;           // Of those without forbidden costs, if there are any.
};
Truth brute_force(const Problem& problem);

}  // namespace shardplan::solver
