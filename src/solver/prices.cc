#include "solver/prices.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardplan::solver {

Prices::Prices(std::vector<double> at) : at_(std::move(at)), before_(at_.size() + 1) {
  std::partial_sum(at_.begin(), at_.end(), before_.begin() + 1);
}

void Prices::charge(const Model::Node& node, std::span<double> costs) const {
  std::ranges::copy(node.costs, costs.begin());
  for (const Model::Hold& hold : node.holds) {
    const double price = over(hold.begin, hold.end);
    if (price == 0) continue;
    for (size_t label = 0; label < costs.size(); ++label) costs[label] += price * hold.bytes[label];
  }
}

Prices Prices::carried(const Model& old, const Model& model) const {
  std::vector<double> at(model.points());
  for (int point = 0; point < old.points() && !at.empty(); ++point) {
    if (at_[point] == 0) continue;
    const size_t next = std::ranges::lower_bound(model.times, old.times[point]) - model.times.begin();
    at[std::min(next, at.size() - 1)] += at_[point];
  }
  return Prices(std::move(at));
}

Prices PriceSteps::next(const Prices& prices, const std::vector<int64_t>& excess, double stake) {
  std::vector<double> at = prices.at();
  if (at.empty()) return prices;
  const int worst = std::ranges::max_element(excess) - excess.begin();
  if (prices.total() == 0) {
    if (excess[worst] > 0) at[worst] = stake / excess[worst];
    return Prices(std::move(at));
  }
  const double seed = 0.02 * prices.total();
  double agreement = 0;
  for (int point = 0; point < at.size(); ++point) {
    if (at[point] == 0 && (point != worst || excess[point] <= 0)) continue;
    const double slope = excess[point];
    squares_[point] = std::max(0.8 * squares_[point] + 0.2 * slope * slope, 0.25 * slope * slope + 1e-9);
    const double direction = slope / std::sqrt(squares_[point]);
    agreement += at[point] * direction * previous_[point];
    previous_[point] = direction;
    at[point] = std::max(0.0, (at[point] + seed) * std::exp(rate_ * direction) - seed);
  }
  rate_ = std::clamp(rate_ * (agreement > 0 ? 1.15 : 0.7), 1e-4, 0.5);
  return Prices(std::move(at));
}

}  // namespace shardplan::solver
