#pragma once

#include "planner/outcome.h"

namespace shardplan {

// What is known of all the plans that fit.
struct Proof {
  double bound = 0;  // On their estimates, in picoseconds.
  bool none_fits = false;

  double gap_of(const Outcome& outcome) const;
  bool rules_out(const Task& task) const { return bound >= task.cutoff(); }
};

// The search under a memory limit, for when the fastest plan is too large.
class Fitting {
 public:
  Fitting(Task task, Proof& proof)
      : task_(std::move(task)), proof_(proof), limit_(*task_.options.memory_bytes) {}

  // Among all the candidates. `unlimited` is the answer to `costs`, which has no memory.
  std::optional<Outcome> among_all(const Flow& flow, CostGraph& costs, const solver::Solution& unlimited);
  // Among some, so that nothing is proven.
  std::optional<Outcome> among_few(const Flow& flow, CostGraph& costs_with_memory);

 private:
  std::optional<Outcome> fitting_or_smallest(const Flow& flow, CostGraph& costs, bool has_every_candidate);
  std::optional<Outcome> tighten(const Flow& flow, CostGraph& costs, bool has_every_candidate, int rounds);
  Outcome smallest(const Flow& flow, CostGraph& costs) const;
  std::optional<Outcome> by_shortlist(const Flow& flow, CostGraph& costs, const solver::Solution& unlimited);

  Task task_;  // Its own, since it may lose patience.
  Proof& proof_;
  int64_t limit_;
};

}  // namespace shardplan
