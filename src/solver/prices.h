#pragma once

#include <span>
#include <vector>

#include "solver/model.h"

namespace shardplan::solver {

// What a byte costs at each point. Charging for memory instead of limiting it leaves a problem of pairs
// alone, whose least cost, less the worth of the room, is a lower bound.
class Prices {
 public:
  // The points that have a price, of which there are few.
  using Sparse = std::vector<std::pair<int, double>>;

  explicit Prices(std::vector<double> at);
  explicit Prices(int points, const Sparse& sparse = {});

  const std::vector<double>& at() const { return at_; }
  const Sparse& sparse() const { return sparse_; }
  double over(int begin, int end) const { return before_[end] - before_[begin]; }
  double total() const { return before_.back(); }
  // The worth of so many bytes at each point.
  double of(const std::vector<int64_t>& bytes) const;
  // The worth of what a node holds under one label.
  double of(const Model::Node& node, int label) const;
  // Writes a node's costs with its memory paid for, at `factor` times these prices.
  void charge(const Model::Node& node, std::span<double> costs, double factor = 1) const;
  // The prices of the same times in a model made from `old`.
  Prices carried(const Model& old, const Model& model) const;

 private:
  std::vector<double> at_;
  std::vector<double> before_;
  Sparse sparse_;
};

}  // namespace shardplan::solver
