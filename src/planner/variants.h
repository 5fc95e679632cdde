#pragma once

#include <deque>
#include <mutex>

#include "graph/pin_globs.h"
#include "planner/factorings.h"
#include "shardplan/planner/planner.h"

namespace shardplan {

// A graph that the search can shard.
struct Variant {
  Rewritten rewritten;
  Factorings factorings;
  MatchedPins pins;
  std::string recompute;  // Empty for inference.

  const Graph& graph() const { return rewritten.graph; }
};

// The graphs that all compute what the user asked for: for inference one, and for training one for each way
// to recompute, the largest first. Each is made when it is first wanted, by any thread.
class Variants {
 public:
  Variants(Graph model, const PlanOptions& options);

  // What their origins refer to.
  const Graph& reference() const { return step_ ? step_->reference() : model_; }
  size_t size() const { return slots_.size(); }
  const Variant& operator[](size_t index) const;

  // Moves the graphs out.
  void hand_over(size_t index, Plan& plan);

 private:
  struct Slot {
    Recompute recompute = Recompute::kNone;
    std::once_flag once;
    std::optional<Variant> variant;
  };

  Graph model_;
  std::vector<bool> kept_;
  std::optional<TrainingStep> step_;
  MatchedPins pins_;
  mutable std::deque<Slot> slots_;
};

}  // namespace shardplan
