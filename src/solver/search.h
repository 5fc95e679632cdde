#pragma once

#include <functional>

#include "solver/goal.h"

namespace shardplan::solver {

struct SearchOptions {
  Goal goal;
  int threads = 1;
  // Otherwise it uses more than two threads if it may, and waits much longer for progress.
  bool reproducible = true;
  double patience = 1;
  std::function<bool()> stop;  // Called from any thread.
  // Called now and then, and at the end, with the best labelling and a bound on all that fit.
  std::function<void(const Labels&, double bound)> report;
};

// Runs until the goal is proven, progress stalls, or it is told to stop.
void search(Model model, const SearchOptions& options);

}  // namespace shardplan::solver
