#include "executor/verify.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "common/fail.h"
#include "executor/audit.h"
#include "executor/difference.h"
#include "executor/microbatches.h"
#include "shardplan/executor/training.h"

namespace shardplan {
namespace {

std::string mismatch_of(const Graph& graph, size_t output, std::string_view how) {
  return fmt::format("output {} differs from the unsharded run ({})", graph.describe(graph.outputs()[output]),
                     how);
}

// Root mean squares. Elements that are not finite must be equal, and then do not count.
double distance(const Array& a, const Array& b) {
  const std::vector<double> xs = a.to_doubles(), ys = b.to_doubles();
  double squares = 0;
  for (size_t i = 0; i < xs.size(); ++i) {
    if (xs[i] != ys[i] && !(std::isnan(xs[i]) && std::isnan(ys[i])))
      squares += (xs[i] - ys[i]) * (xs[i] - ys[i]);
  }
  return std::isnan(squares) ? INFINITY : std::sqrt(squares / std::max<double>(1, xs.size()));
}

double magnitude_of(const Array& array) {
  double squares = 0;
  for (const double x : array.to_doubles()) squares += std::isfinite(x) ? x * x : 0;
  return std::sqrt(squares / std::max<double>(1, array.size()));
}

// How much rounding moves a gradient depends on the model: one that is zero in theory is all rounding. So
// that is measured, by running the reference again on parameters and inputs that are off by a rounding.
class StepVerifier {
 public:
  StepVerifier(const Plan& plan, const Values& sources, const RunResult& run, World& world)
      : plan_(plan),
        graph_(plan.imported),
        sources_(sources),
        run_(run),
        world_(world),
        expected_(run_unsharded(graph_, sources)) {
    for (const Node& node : graph_.nodes()) {
      const DType dtype = graph_[node.outputs[0]].dtype();
      if (graph_.pass_of(node) == Pass::kBackward && is_float(dtype))
        rounding_ = std::max(rounding_, rounding_of(dtype));
    }
  }

  void run() const {
    check_gradients();
    check_update();
  }

 private:
  static constexpr int kTrials = 4;
  static constexpr double kMargin = 4;  // Over what a trial moved.

  struct Miss {
    size_t output;
    double distance;
    double size;
  };

  const Tensor& output(size_t index) const { return graph_[graph_.outputs()[index]]; }

  Values shaken(uint64_t seed) const {
    std::mt19937_64 random(seed);
    Values values = sources_;
    for (auto& [id, value] : values) {
      const Role role = graph_[id].role;
      if ((role != Role::kParameter && role != Role::kInput) || !is_float(value->dtype())) continue;
      std::vector<double> elements = value->to_doubles();
      for (double& x : elements) x *= 1 + rounding_ * (static_cast<double>(random() >> 11) * 0x1p-53 - 0.5);
      value = std::make_shared<Array>(Array::of(value->dtype(), value->shape(), elements));
    }
    return values;
  }

  // And the loss.
  void check_gradients() const {
    std::vector<Miss> misses;
    double largest = 0;
    for (size_t i = 0; i < expected_.size(); ++i) {
      if (output(i).replaces >= 0) continue;
      const Miss miss = {i, distance(*run_.outputs[i], *expected_[i]), magnitude_of(*expected_[i])};
      if (miss.distance > rounding_ * miss.size) misses.push_back(miss);
      if (output(i).parameter >= 0) largest = std::max(largest, miss.size);
    }
    // Noise this large could hide a fault.
    const bool is_doubtful = std::ranges::any_of(misses, [&](const Miss& miss) {
      return miss.distance > std::max(miss.size / 4, rounding_ * largest);
    });
    for (int trial = 0; trial < kTrials && !misses.empty(); ++trial) {
      const std::vector<Value> moved = run_unsharded(graph_, shaken(trial));
      std::erase_if(misses, [&](const Miss& miss) {
        const double noise = distance(*moved[miss.output], *expected_[miss.output]);
        return std::isfinite(noise) && miss.distance <= rounding_ * miss.size + kMargin * noise;
      });
    }
    if (!misses.empty()) {
      const Miss& miss = misses.front();
      reject(miss.output, fmt::format("its elements are about {:.3g} in size, and off by about {:.3g}",
                                      miss.size, miss.distance));
    }
    if (is_doubtful) audit(plan_, sources_, run_, world_);
  }

  // Adam magnifies the rounding of gradients near 0, so the reference updates from the run's own.
  void check_update() const {
    Values given = microbatch_of(graph_, sources_, graph_.microbatches - 1);
    for (size_t i = 0; i < expected_.size(); ++i) {
      if (output(i).replaces < 0) given[graph_.outputs()[i]] = run_.outputs[i];
    }
    const std::vector<Value> updated = evaluate(graph_, graph_.outputs(), given);
    for (size_t i = 0; i < updated.size(); ++i) {
      if (const auto off = difference(*run_.outputs[i], *updated[i])) reject(i, *off);
    }
  }

  // Names the instruction at fault, if one is.
  [[noreturn]] void reject(size_t index, std::string_view how) const {
    const std::string message = mismatch_of(graph_, index, how);
    within(message, [&] { audit(plan_, sources_, run_, world_); });
    throw Failure(message);
  }

  const Plan& plan_;
  const Graph& graph_;
  const Values& sources_;
  const RunResult& run_;
  World& world_;
  std::vector<Value> expected_;
  double rounding_ = rounding_of(DType::kFloat64);  // Of the narrowest floats in the backward pass.
};

}  // namespace

std::optional<std::string> verify(const Plan& plan, const Values& sources, const RunResult& run,
                                  World& world) {
  if (plan.imported.is_training_step()) {
    StepVerifier(plan, sources, run, world).run();
    return std::nullopt;
  }
  const std::vector<Value> expected = run_unsharded(plan.imported, sources);
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto off = difference(*run.outputs[i], *expected[i]);
    if (!off) continue;
    std::string how = mismatch_of(plan.imported, i, *off);
    within(how, [&] { audit(plan, sources, run, world); });
    return how;
  }
  return std::nullopt;
}

std::optional<std::string> verify(const Plan& plan, const Values& sources, const RunResult& run) {
  return verify(plan, sources, run, one_process());
}

}  // namespace shardplan
