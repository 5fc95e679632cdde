#include "shardplan/redistribute/redistribute.h"

#include <algorithm>

#include "common/fail.h"
#include "redistribute/router.h"
#include "redistribute/step.h"

namespace shardplan {
namespace {

std::vector<Step> steps_between(const TensorLayout& from, const TensorLayout& to,
                                const RedistributeOptions& options) {
  std::vector<Step> steps;
  if (from == to) return steps;
  if (element_count(from.shape()) > 0) {
    const bool by_dimension = from.shape() == to.shape();
    const Chain source(from, by_dimension), target(to, by_dimension);
    Router router(options, from.mesh(), to.mesh());
    const std::vector<Route::Hop>& hops = router.find(source, target).hops();
    steps.reserve(hops.size());
    for (const Route::Hop& hop : hops) {
      steps.push_back(make_step(hop.kind, steps.empty() ? from : steps.back().to,
                                &hop == &hops.back() ? to : router.grid().layout_of(hop.after), options));
    }
  }
  if (steps.empty()) steps.push_back(make_step(kind_in_place(from, to), from, to, options));
  return steps;
}

std::vector<Chain> chains_of(std::span<const TensorLayout> layouts, const TensorLayout& first) {
  std::vector<Chain> chains;
  chains.reserve(layouts.size());
  for (const TensorLayout& layout : layouts) {
    if (layout.shape() != first.shape() || !layout.mesh().same_devices(first.mesh())) {
      fail("the layouts of a price table must have one shape and the same devices");
    }
    chains.emplace_back(layout, true);
  }
  return chains;
}

}  // namespace

Redistribution redistribute(const TensorLayout& from, const TensorLayout& to,
                            const RedistributeOptions& options) {
  require_same_elements(from, to);
  Redistribution plan = {steps_between(from, to, options)};
  plan.peak = from.tile_size();
  for (const Step& step : plan.steps) {
    plan.received = checked_add(plan.received, step.received);
    plan.sent = checked_add(plan.sent, step.sent);
    plan.peak = std::max(plan.peak, step.to.tile_size());
    plan.collectives += communicates(step.kind) ? 1 : 0;
    plan.seconds += step.seconds;
  }
  return plan;
}

std::vector<double> price_table(std::span<const TensorLayout> from, std::span<const TensorLayout> to,
                                const RedistributeOptions& options) {
  std::vector<double> prices;
  if (from.empty() || to.empty()) return prices;
  prices.reserve(from.size() * to.size());
  const std::vector<Chain> sources = chains_of(from, from[0]), targets = chains_of(to, from[0]);
  Router router(options, from[0].mesh(), to[0].mesh());
  const auto price = [&](const Chain& source, const Chain& target) {
    if (source.elements > 0) {
      const Route& route = router.find(source, target);
      if (!route.hops().empty() && router.grid().common_atoms() && !router.grid().is_ambiguous())
        return route.seconds();
    }
    return redistribute(*source.layout, *target.layout, options).seconds;
  };
  for (const Chain& source : sources) {
    for (const Chain& target : targets) prices.push_back(price(source, target));
  }
  return prices;
}

}  // namespace shardplan
