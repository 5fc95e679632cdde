#pragma once

#include <array>
#include <limits>
#include <vector>

namespace shardplan::solver {

inline constexpr double kInfinite = std::numeric_limits<double>::infinity();

// The costs of an edge, split into what each end pays alone and the rest. Many edges may share one.
struct Table {
  // The table as one end sees it: its own labels are the rows.
  struct Side {
    std::vector<double> alone;  // Infinite for a label that goes with no label of the other end.
    std::vector<double> rest;
    // If no label goes with more than one label of the other end, that label for each. Otherwise empty.
    std::vector<int> forces;
  };

  Table(std::vector<double> costs, int rows, int columns);

  std::array<Side, 2> sides;
  double largest = 0;  // Of the finite rest.
  // Whether the rest is zero for all usable labels, so that the ends do not affect each other.
  bool separable = true;
};

}  // namespace shardplan::solver
