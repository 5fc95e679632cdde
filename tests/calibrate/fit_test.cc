#include "calibrate/fit.h"

#include <cmath>

#include "support.h"

namespace shardplan {
namespace {

TEST(Fit, FindsTheFiguresThatMadeTheTimes) {
  const Cluster truth = Cluster::load("a100");
  std::vector<Sample> samples;
  for (int power = 2; power < 12; ++power) {
    const double size = std::pow(10, power);
    for (const double flops : {0.0, 1e4 * size}) {
      const auto predict = [=](const Cluster& cluster) {
        return cluster.kernel_seconds(flops, size, DType::kFloat32);
      };
      samples.push_back({predict(truth), predict});
    }
  }
  Cluster fitted = truth;
  fitted.kernel_latency *= 30;
  fitted.memory_bandwidth /= 50;
  fitted.flops32 /= 100;
  const double error = fit(
      fitted, {{&fitted.kernel_latency}, {&fitted.memory_bandwidth}, {&fitted.flops32}, {&fitted.flops64}},
      samples);
  EXPECT_LT(error, 1.01);
  EXPECT_NEAR(fitted.kernel_latency / truth.kernel_latency, 1, 0.01);
  EXPECT_NEAR(fitted.memory_bandwidth / truth.memory_bandwidth, 1, 0.01);
  EXPECT_NEAR(fitted.flops32 / truth.flops32, 1, 0.01);
  // No sample depends on it.
  EXPECT_NEAR(fitted.flops64 / truth.flops64, 1, 1e-9);
}

}  // namespace
}  // namespace shardplan
