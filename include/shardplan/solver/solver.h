#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "shardplan/solver/problem.h"

namespace shardplan::solver {

// Sums of forbidden costs pass 64 bits.
__extension__ using Total = __int128;
std::string to_string(Total total);

struct Solution {
  // When nothing was found that fits, this is the choice with the least peak found, among those that use
  // no forbidden cost where there are any.
  std::vector<int> choice;
  bool fits = false;
  bool proven_infeasible = false;
  Total cost = 0;         // Exact cost of `choice`.
  Total lower_bound = 0;  // No choice that fits costs less.
  int64_t peak = 0;       // Most memory that `choice` holds at once,
  int64_t peak_time = 0;  // and when.
};

struct Options {
  // Without a limit the answer depends on the problem and `gap` alone. With one, the search also waits 40
  // times longer for progress before it gives up.
  std::optional<double> time_limit_seconds;
  // Stop once (cost - lower_bound) / cost is at most this.
  double gap = 0;
  // Scales the work without progress after which it stops.
  double patience = 1;
  int threads = 0;  // 0: one per core.
  // Set it from anywhere, a signal handler included, to get the best answer so far.
  const std::atomic<bool>* stop = nullptr;
  // Called on the caller's thread when the cost or the bound has improved.
  std::function<void(const Solution&)> progress;
  // Stop once it is proven that nothing costs less than this.
  std::optional<Total> cutoff;
};

// Throws Error if the problem is malformed.
Solution solve(const Problem& problem, const Options& options = {});

}  // namespace shardplan::solver
