#include "solver/prices.h"

#include <algorithm>

namespace shardplan::solver {
namespace {

std::vector<double> spread_out(int points, const Prices::Sparse& sparse) {
  std::vector<double> at(points);
  for (const auto& [point, price] : sparse) at[point] += price;
  return at;
}

}  // namespace

Prices::Prices(std::vector<double> at) : at_(std::move(at)), before_(at_.size() + 1) {
  for (int point = 0; point < at_.size(); ++point) {
    before_[point + 1] = before_[point] + at_[point];
    if (at_[point] > 0) sparse_.emplace_back(point, at_[point]);
  }
}

Prices::Prices(int points, const Sparse& sparse) : Prices(spread_out(points, sparse)) {}

double Prices::of(const std::vector<int64_t>& bytes) const {
  double worth = 0;
  for (const auto& [point, price] : sparse_) worth += price * bytes[point];
  return worth;
}

double Prices::of(const Model::Node& node, int label) const {
  double worth = 0;
  for (const Model::Hold& hold : node.holds) worth += over(hold.begin, hold.end) * hold.bytes[label];
  return worth;
}

void Prices::charge(const Model::Node& node, std::span<double> costs, double factor) const {
  std::ranges::copy(node.costs, costs.begin());
  for (const Model::Hold& hold : node.holds) {
    const double price = factor * over(hold.begin, hold.end);
    if (price == 0) continue;
    for (size_t label = 0; label < costs.size(); ++label) costs[label] += price * hold.bytes[label];
  }
}

Prices Prices::carried(const Model& old, const Model& model) const {
  if (model.points() == 0) return Prices(0);
  Sparse moved = sparse_;
  for (auto& [point, price] : moved) {
    const int next = std::ranges::lower_bound(model.times, old.times[point]) - model.times.begin();
    point = std::min(next, model.points() - 1);
  }
  return Prices(model.points(), moved);
}

}  // namespace shardplan::solver
