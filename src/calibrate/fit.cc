#include "calibrate/fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardplan {
namespace {

constexpr int kSteps = 9, kMostSweeps = 50;
// A figure that the samples say nothing about stays where it is.
constexpr double kLeastGain = 1e-6;

std::vector<double> errors_of(const Cluster& cluster, const std::vector<Sample>& samples) {
  std::vector<double> errors;
  errors.reserve(samples.size());
  for (const Sample& sample : samples)
    errors.push_back(std::abs(std::log(sample.predict(cluster) / sample.seconds)));
  return errors;
}

}  // namespace

double fit(Cluster& cluster, const std::vector<Knob>& knobs, const std::vector<Sample>& samples) {
  const auto misfit = [&] {
    const std::vector<double> errors = errors_of(cluster, samples);
    return std::inner_product(errors.begin(), errors.end(), errors.begin(), 0.0);
  };
  double least = misfit();
  const auto improves = [&](const Knob& knob, double factor) {
    for (double* figure : knob) *figure *= factor;
    const double now = misfit();
    const bool is_better = now < least - kLeastGain;
    if (is_better) least = now;
    for (double* figure : knob) *figure /= is_better ? 1 : factor;
    return is_better;
  };
  // One figure at a time, by ever smaller factors.
  double factor = 4;
  for (int step = 0; step < kSteps; ++step, factor = std::sqrt(factor)) {
    bool moved = true;
    for (int sweep = 0; moved && sweep < kMostSweeps; ++sweep) {
      moved = false;
      for (const Knob& knob : knobs) moved |= improves(knob, factor) || improves(knob, 1 / factor);
    }
  }
  std::vector<double> errors = errors_of(cluster, samples);
  std::ranges::sort(errors);
  return std::exp(errors[errors.size() / 2]);
}

}  // namespace shardplan
