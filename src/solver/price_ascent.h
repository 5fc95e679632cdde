#pragma once

#include <deque>

#include "solver/prices.h"

namespace shardplan::solver {

// Moves prices toward those of the best bound, by a proximal bundle method. The bound is concave in the
// prices, and each cheapest labelling gives a plane above it. Each step goes to the top of the last few
// planes, held back by its length, and so follows ridges that plain gradient steps would zigzag across.
class PriceAscent {
 public:
  // The first step changes prices by about this share.
  PriceAscent(const Model& model, double first_step) : model_(&model), radius_(first_step) {}

  // At `prices` the bound is `value`, and the cheapest labelling has this `excess`.
  Prices next(const Prices& prices, double value, std::vector<int64_t> excess, Work& work);

 private:
  struct Plane {
    double height(const Prices& prices) const { return base + prices.of(slope); }

    std::vector<int64_t> slope;
    double base;
    double weight = 0;  // Its share in the last step.
  };
  struct Step {
    std::vector<int> points;
    std::vector<double> changes;
    double promise = 0;  // The rise that the planes foretell.
    double share = 0;    // Its length, as a share of all prices.
  };

  void learn(double value, const std::vector<int64_t>& excess);
  void add_plane(const Prices& prices, double value, std::vector<int64_t> excess);
  std::vector<double> usual_excess() const;
  void plan_step(const Prices& prices, double value, Work& work);

  const Model* model_;
  double reach_ = 0;  // Change of price per byte of excess.
  double radius_;     // The longest step, as a share of all prices. Long ones unsettle the messages.
  std::deque<Plane> planes_;
  Step step_;
  double last_value_ = 0;
};

}  // namespace shardplan::solver
