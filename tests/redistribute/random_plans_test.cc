// Laws that hold for every pair of layouts.
#include "executor/check_redistribution.h"
#include "redistribute/pricer.h"
#include "redistribute/problems.h"
#include "support.h"

namespace shardplan {
namespace {

TEST(RandomPlans, DeliverTheRightDataWithExactlyThePredictedCounts) {
  std::mt19937_64 random(1);
  std::map<StepKind, int> seen;
  for (int trial = 0; trial < 4000; ++trial) {
    const Problem problem = random_problem(random);
    for (const RedistributeOptions& options : every_mode()) {
      Redistribution plan;
      ASSERT_NO_THROW(plan = redistribute(problem.from, problem.to, options)) << problem;
      ASSERT_NO_THROW(check_redistribution(problem.from, problem.to, plan))
          << problem << ": " << outline(plan);
      for (const Step& step : plan.steps) {
        ++seen[step.kind];
        if (problem.from.shape() == problem.to.shape() && !problem.from.shape().empty()) {
          ASSERT_EQ(step.to.shape(), problem.to.shape()) << problem;
        }
        ASSERT_FALSE(options.portable && step.kind == StepKind::kExchange) << problem;
      }
    }
  }
  EXPECT_THAT(seen,
              testing::AllOf(testing::SizeIs(8), testing::Each(testing::Pair(testing::_, testing::Gt(100)))));
}

TEST(RandomPlans, ReachTheFloorWithoutPendingReductions) {
  std::mt19937_64 random(2);
  for (int trial = 0; trial < 4000; ++trial) {
    const Problem problem = random_problem(random, false);
    const auto& [from, to] = problem;
    int64_t floor = 0;
    for (int64_t position = 0; position < to.mesh().size(); ++position) {
      const int64_t rank = to.mesh().rank_at(position);
      const auto held = from.mesh().position_of(rank) ? elements_of(from, rank) : std::vector<int64_t>();
      floor = std::max<int64_t>(floor, std::ranges::count_if(elements_of(to, rank), [&](int64_t element) {
                                  return !std::ranges::binary_search(held, element);
                                }));
    }
    const Redistribution plan = redistribute(from, to, kTraffic);
    ASSERT_EQ(plan.received, floor) << problem << ": " << outline(plan);
    ASSERT_EQ(plan.peak, std::max(from.tile_size(), to.tile_size())) << problem << ": " << outline(plan);
    ASSERT_EQ(plan.collectives, floor > 0 ? 1 : 0) << problem << ": " << outline(plan);
  }
}

TEST(RandomPlans, CostWhatThePriceTableSays) {
  std::mt19937_64 random(3);
  for (int trial = 0; trial < 400; ++trial) {
    const Mesh mesh = random_mesh(random, random_device_count(random), trial % 8 == 0);
    const Shape shape = random_shape(random);
    std::vector<TensorLayout> layouts(trial % 20 == 0 ? 40 : 9);
    for (TensorLayout& layout : layouts) layout = random_layout(random, mesh, shape, true);
    const std::span from = std::span(layouts).subspan(3),
                    to = std::span(layouts).first(layouts.size() * 2 / 3);
    for (const RedistributeOptions& options : every_mode()) {
      const std::vector<double> prices = price_table(from, to, options);
      ASSERT_EQ(prices.size(), from.size() * to.size());
      for (size_t cell = 0; cell < prices.size(); ++cell) {
        const Problem problem = {from[cell / to.size()], to[cell % to.size()]};
        const Redistribution plan = redistribute(problem.from, problem.to, options);
        ASSERT_EQ(prices[cell], plan.seconds) << problem << ": " << outline(plan);
      }
    }
  }
}

TEST(RandomPlans, CostTheSameWhateverWasPricedBefore) {
  std::mt19937_64 random(4);
  for (int trial = 0; trial < 100; ++trial) {
    const Mesh mesh = random_mesh(random, random_device_count(random), false);
    const Shape shape = random_shape(random);
    std::vector<TensorLayout> layouts(12);
    for (TensorLayout& layout : layouts) layout = random_layout(random, mesh, shape, true);
    Pricer pricer({}, mesh);
    for (int table = 0; table < 4; ++table) {
      std::vector<const TensorLayout*> from(3), to(5);
      for (auto* side : {&from, &to}) {
        for (const TensorLayout*& layout : *side) layout = &layouts[random() % layouts.size()];
      }
      const std::vector<double> prices = pricer.table(from, to);
      ASSERT_EQ(prices.size(), from.size() * to.size());
      for (size_t cell = 0; cell < prices.size(); ++cell) {
        const Problem problem = {*from[cell / to.size()], *to[cell % to.size()]};
        ASSERT_EQ(prices[cell], redistribute(problem.from, problem.to).seconds) << problem;
      }
    }
  }
}

}  // namespace
}  // namespace shardplan
