// From a model to one step of its training: the loss, the backward pass and the update, as one graph.
#pragma once

#include "shardplan/graph/rewrite.h"

namespace shardplan {

enum class Loss : uint8_t { kMse, kCrossEntropy };
enum class Optimizer : uint8_t { kAdamW, kSgd };
enum class Recompute : uint8_t {
  kNone,
  kSelective,  // Keeps each layer's input, its attention's output and every second product's.
  kFull,       // Keeps each layer's input.
};
Loss parse_loss(std::string_view name);
Optimizer parse_optimizer(std::string_view name);
Recompute parse_recompute(std::string_view name);
std::string_view name_of(Recompute recompute);

struct StepOptions {
  // Compares the first output with a new input, `target`. Without it, a scalar output is the loss.
  std::optional<Loss> loss;
  Optimizer optimizer = Optimizer::kAdamW;
  double learning_rate = 1e-3;
  int64_t microbatches = 1;
  std::vector<std::string> frozen;  // Globs.
  // Each op is a kernel of its own, as in a framework without a compiler.
  bool eager = false;
};

class TrainingStep {
 public:
  // The `kept` tensors of the model survive every rewrite. Throws Error if there is no loss, or nothing to
  // train.
  TrainingStep(const Graph& model, const std::vector<bool>& kept, StepOptions options);

  // The step of the model as it was written. Its outputs are the loss, the gradients, and what replaces the
  // parameters and the optimizer's state.
  const Graph& reference() const { return reference_; }
  // The same step as a real run does it: rewritten, recomputed and fused. Its origins are in the reference.
  Rewritten realistic(Recompute recompute) const;

 private:
  StepOptions options_;
  Graph reference_;
  Rewritten rewritten_;     // The step of the rewritten model, with nothing recomputed or fused yet.
  std::vector<bool> kept_;  // Its tensors that must survive.
};

}  // namespace shardplan
