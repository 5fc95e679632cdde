#include "shardplan/redistribute/redistribute.h"

#include <algorithm>

#include "redistribute/detour.h"
#include "redistribute/router.h"
#include "redistribute/step.h"

namespace shardplan {
namespace {

Redistribution plan_of(const TensorLayout& from, std::vector<Step> steps) {
  Redistribution plan = {std::move(steps)};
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

bool is_better(const Redistribution& plan, const Redistribution& other, Objective objective) {
  if (objective == Objective::kTraffic) return plan.received < other.received;
  return weighted_seconds(plan.seconds, static_cast<double>(plan.peak) / other.peak) < other.seconds;
}

Redistribution plan_by_route(const TensorLayout& from, const TensorLayout& to,
                             const RedistributeOptions& options, Measure measure) {
  const bool by_dimension = from.shape() == to.shape();
  const StepChain source(from, by_dimension), target(to, by_dimension);
  Router router(options, from.mesh(), to.mesh());
  router.start_on(source, target);
  const Route& route = router.find();
  std::vector<Step> steps;
  steps.reserve(route.hops().size());
  for (const Route::Hop& hop : route.hops()) {
    steps.push_back(make_step(hop.kind, steps.empty() ? from : steps.back().to,
                              &hop == &route.hops().back() ? to : router.grid().layout_of(hop.after), options,
                              measure));
  }
  Redistribution plan = plan_of(from, std::move(steps));
  if (!router.may_need_detour()) return plan;
  Redistribution detour = plan_of(from, detour_by_dealing(from, to, options));
  return std::move(!detour.steps.empty() && is_better(detour, plan, options.objective) ? detour : plan);
}

}  // namespace

Redistribution redistribute(const TensorLayout& from, const TensorLayout& to,
                            const RedistributeOptions& options) {
  return redistribute(from, to, options, Measure::kEverything);
}

Redistribution redistribute(const TensorLayout& from, const TensorLayout& to,
                            const RedistributeOptions& options, Measure measure) {
  require_same_elements(from, to);
  if (from == to) return plan_of(from, {});
  if (element_count(from.shape()) > 0) {
    Redistribution plan = plan_by_route(from, to, options, measure);
    if (!plan.steps.empty()) return plan;
  }
  // Every device has its elements already.
  const StepKind kind = from.reshaped(to.shape()) == to ? StepKind::kReshape : StepKind::kSlice;
  return plan_of(from, {make_step(kind, from, to, options)});
}

}  // namespace shardplan
