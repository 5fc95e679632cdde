#pragma once

#include <array>
#include <deque>
#include <functional>
#include <optional>

#include "solver/goal.h"
#include "solver/mapping.h"
#include "solver/random.h"

namespace shardplan::solver {

// Looks for better labellings, and proves nothing. It spends most on the tactics that have lately paid.
class Improver {
 public:
  Improver(const Model& model, const Goal& goal, uint32_t seed, Incumbent& incumbent,
           const std::function<bool()>& stop);

  // Takes the prices and a labelling from the relaxation. Call it before the first step.
  void advise(const Prices& prices, const Labels& rounded);
  void step();
  Work work() const { return work_ + incumbent_.work(); }

 private:
  struct Tactic {
    void (Improver::*run)();
    double debt = 0;   // Work spent, discounted while it pays. The tactic with the least goes next.
    double merit = 1;  // The share of its recent tries that improved the incumbent.
  };

  const Prices& prices() const { return settled_ ? *settled_ : advised_; }

  void walk();
  void shake();
  void solve_region();
  void solve_crossover();

  std::vector<bool> draw_region();
  // Searches the labellings that `mapping` leaves, where label 0 is the incumbent's. True if to the end.
  bool solve_part(Mapping mapping);
  void remember(const Labels& labels);

  const Model& model_;
  Goal goal_;
  Incumbent& incumbent_;
  const std::function<bool()>& stop_;
  Random random_;
  std::array<Tactic, 4> tactics_;
  Labels rounded_;
  Prices advised_;
  // Where the last walk that began or ended at the incumbent left them. The relaxation may be far from there.
  std::optional<Prices> settled_;
  std::deque<Labels> recent_;
  double region_size_ = 30;
  Work work_ = 0;
};

}  // namespace shardplan::solver
