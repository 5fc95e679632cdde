#pragma once

#include <span>
#include <vector>

#include "solver/model.h"

namespace shardplan::solver {

// What a byte costs at each point. Charging for memory instead of limiting it leaves a problem of pairs
// alone, whose least cost, less the worth of the room, is a lower bound.
class Prices {
 public:
  explicit Prices(int points) : at_(points), before_(points + 1) {}
  explicit Prices(std::vector<double> at);

  const std::vector<double>& at() const { return at_; }
  double over(int begin, int end) const { return before_[end] - before_[begin]; }
  double total() const { return before_.back(); }
  // A node's costs with its memory paid for.
  void charge(const Model::Node& node, std::span<double> costs) const;
  // The prices of the same times in a model made from `old`.
  Prices carried(const Model& old, const Model& model) const;

 private:
  std::vector<double> at_;
  std::vector<double> before_;
};

// Moves prices toward those of the best bound: up where the cheapest labelling overflows, down elsewhere.
class PriceSteps {
 public:
  PriceSteps(int points, double rate) : rate_(rate), squares_(points), previous_(points) {}

  // `stake` guesses what it costs to make this labelling fit, for a first price.
  Prices next(const Prices& prices, const std::vector<int64_t>& excess, double stake);
  double rate() const { return rate_; }

 private:
  double rate_;
  std::vector<double> squares_;
  std::vector<double> previous_;
};

}  // namespace shardplan::solver
