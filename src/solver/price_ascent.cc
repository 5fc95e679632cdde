#include "solver/price_ascent.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardplan::solver {
namespace {

constexpr size_t kPlanes = 12;
constexpr double kShortestRadius = 1e-4;
constexpr double kLongestRadius = 0.7;
constexpr int kMostMixingRounds = 600;

// The priced points, and between each two the one that overflows most, if it does so by more than both.
std::vector<int> movable_points(const Prices& prices, const std::vector<double>& excess) {
  std::vector<int> points;
  int worst = -1;
  double bar = 0;
  for (int point = 0; point < excess.size(); ++point) {
    if (prices.at()[point] > 0) {
      if (worst >= 0 && bar > excess[point]) points.push_back(worst);
      points.push_back(point);
      worst = -1;
      bar = std::max(excess[point], 0.0);
    } else if (excess[point] > bar) {
      worst = point;
      bar = excess[point];
    }
  }
  if (worst >= 0) points.push_back(worst);
  return points;
}

// The worst point of each stretch of time, where a stretch lasts until all that was held at its start is
// freed.
std::vector<int> separate_peaks(const Model& model, const std::vector<int64_t>& excess) {
  std::vector<int> freed(model.points());
  for (const Model::Node& node : model.nodes) {
    for (const Model::Hold& hold : node.holds) freed[hold.begin] = std::max(freed[hold.begin], hold.end);
  }
  std::partial_sum(freed.begin(), freed.end(), freed.begin(), std::ranges::max);
  std::vector<int> peaks;
  for (int begin = 0, end = 0; begin < model.points(); begin = end) {
    end = std::max(begin + 1, freed[begin]);
    const auto worst = std::max_element(excess.begin() + begin, excess.begin() + end);
    if (*worst > 0) peaks.push_back(static_cast<int>(worst - excess.begin()));
  }
  return peaks;
}

// Guesses that making a labelling fit doubles its cost.
Prices first_guess(const Model& model, double value, const std::vector<int64_t>& excess) {
  const std::vector<int> peaks = separate_peaks(model, excess);
  double bytes = 0;
  for (const int point : peaks) bytes += static_cast<double>(excess[point]);
  Prices::Sparse guess;
  for (const int point : peaks) guess.emplace_back(point, std::max(1.0, value) / bytes);
  return Prices(model.points(), guess);
}

}  // namespace

Prices PriceAscent::next(const Prices& prices, double value, std::vector<int64_t> excess, Work& work) {
  std::vector<double> at = prices.at();
  if (at.empty()) return prices;
  work += 20 * at.size();
  if (prices.total() == 0) return first_guess(*model_, value, excess);
  learn(value, excess);
  add_plane(prices, value, std::move(excess));
  plan_step(prices, value, work);

  double length = 0;
  for (const double change : step_.changes) length += std::abs(change);
  const double scale = std::min(1.0, radius_ * prices.total() / length);
  reach_ *= scale;
  step_.promise *= scale;
  step_.share = scale * length / prices.total();
  for (size_t i = 0; i < step_.points.size(); ++i) at[step_.points[i]] += step_.changes[i] *= scale;
  return Prices(std::move(at));
}

// Grows bolder if the bound still climbs where the last step ended, and more careful if it overshot.
void PriceAscent::learn(double value, const std::vector<int64_t>& excess) {
  const bool fell = value < last_value_;
  last_value_ = value;
  if (step_.share < kShortestRadius / 10) return;
  double climb = 0;
  for (size_t i = 0; i < step_.points.size(); ++i) climb += step_.changes[i] * excess[step_.points[i]];
  if (climb > 0) {
    if (climb > step_.promise / 2) reach_ *= 2;
    if (step_.share > 0.9 * radius_) radius_ = std::min(1.5 * radius_, kLongestRadius);
  } else if (fell) {
    reach_ *= 0.7;
    radius_ = std::max(std::min(radius_ / 2, step_.share), kShortestRadius);
  }
}

void PriceAscent::add_plane(const Prices& prices, double value, std::vector<int64_t> excess) {
  // The bound also rises as messages settle. That leaves old planes too low, where they can block all steps.
  const bool blocked = step_.share < radius_ / 20 && std::ranges::any_of(planes_, [&](const Plane& plane) {
                         return plane.height(prices) < value;
                       });
  if (blocked) planes_.erase(planes_.begin(), planes_.begin() + std::min<size_t>(2, planes_.size()));
  if (planes_.size() == kPlanes) planes_.pop_front();
  double weight = 1;
  for (const Plane& plane : planes_) weight -= plane.weight;
  const double base = value - prices.of(excess);
  planes_.push_back({std::move(excess), base, weight});
}

// Each labelling overflows in places of its own, so the mix of them is a steadier guide than the newest
// alone.
std::vector<double> PriceAscent::usual_excess() const {
  constexpr double kShareOfNewest = 0.3;
  std::vector<double> usual(planes_.back().slope.size());
  for (const Plane& plane : planes_) {
    const double weight =
        (1 - kShareOfNewest) * plane.weight + (&plane == &planes_.back() ? kShareOfNewest : 0);
    if (weight <= 0) continue;
    for (size_t point = 0; point < usual.size(); ++point) usual[point] += weight * plane.slope[point];
  }
  return usual;
}

// The best step follows the slope of a mix of planes. Finds it by moving weight from the plane that is
// highest after the step to the one that is lowest, until they meet.
void PriceAscent::plan_step(const Prices& prices, double value, Work& work) {
  const std::vector<int>& points = step_.points = movable_points(prices, usual_excess());
  std::vector<std::vector<double>> slopes;
  std::vector<double> leads;  // How far each plane lies above the bound now.
  std::vector<double> mix(points.size());
  for (const Plane& plane : planes_) {
    leads.push_back(std::max(0.0, plane.height(prices) - value));
    std::vector<double>& slope = slopes.emplace_back(points.size());
    for (size_t i = 0; i < points.size(); ++i) {
      slope[i] = plane.slope[points[i]];
      mix[i] += plane.weight * slope[i];
    }
  }
  if (reach_ == 0) {
    double steepness = 1;
    for (const double bytes : slopes.back()) steepness += std::abs(bytes);
    reach_ = radius_ * prices.total() / steepness;
  }

  std::vector<double>& changes = step_.changes = std::vector<double>(points.size());
  std::vector<double> heights(planes_.size());
  std::vector<double> turn(points.size());
  for (int round = 0; round < kMostMixingRounds; ++round) {
    work += 4 * planes_.size() * (points.size() + 4);
    for (size_t i = 0; i < points.size(); ++i)
      changes[i] = std::max(reach_ * mix[i], -prices.at()[points[i]]);
    size_t low = 0;
    size_t high = 0;
    for (size_t k = 0; k < planes_.size(); ++k) {
      heights[k] = std::inner_product(changes.begin(), changes.end(), slopes[k].begin(), leads[k]);
      if (heights[k] < heights[low]) low = k;
      if (planes_[high].weight <= 0 || (planes_[k].weight > 0 && heights[k] > heights[high])) high = k;
    }
    step_.promise = heights[low];
    const double apart = heights[high] - heights[low];
    if (apart <= std::abs(heights[low]) / 20) break;
    std::ranges::transform(slopes[low], slopes[high], turn.begin(), std::minus());
    const double curvature = reach_ * std::inner_product(turn.begin(), turn.end(), turn.begin(), 0.0);
    const double moved = std::min(planes_[high].weight, apart / curvature);
    planes_[high].weight -= moved;
    planes_[low].weight += moved;
    for (size_t i = 0; i < points.size(); ++i) mix[i] += moved * turn[i];
  }
}

}  // namespace shardplan::solver
