#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "graph/builder.h"
#include "graph/copier.h"
#include "graph/training/layers.h"
#include "graph/training/loss.h"
#include "graph/training/optimizer.h"
#include "graph/training/parameters.h"
#include "graph/training/recompute.h"
#include "shardplan/graph/fuse.h"
#include "shardplan/graph/gradient.h"
#include "shardplan/graph/training.h"
#include "shardplan/layout/names.h"

namespace shardplan {
namespace {

constexpr std::array<std::string_view, 2> kLosses = {"mse", "cross-entropy"};
constexpr std::array<std::string_view, 2> kOptimizers = {"adamw", "sgd"};
constexpr std::array<std::string_view, 3> kRecomputes = {"none", "selective", "full"};

void check(const Graph& model, const StepOptions& options) {
  if (model.is_training_step()) fail("the graph is a training step already");
  if (options.microbatches < 1) fail("a step needs at least 1 microbatch, not {}", options.microbatches);
  if (!std::isfinite(options.learning_rate) || options.learning_rate < 0)
    fail("the learning rate must be a number of 0 or more, not {}", options.learning_rate);
}

// What the loss and the kept tensors need of the model, and the loss. The inputs all stay, so that they can
// still be given, and so do those that have become constants.
std::pair<Rewritten, TensorId> forward_pass(const Graph& model, const std::vector<bool>& kept,
                                            std::optional<Loss> loss) {
  const TensorId output = trained_output(model, loss);
  std::vector<bool> needed = kept;
  needed[output] = true;
  for (const TensorId id : model.sources()) {
    if (model[id].role == Role::kInput || (model[id].role == Role::kConstant && !model[id].internal))
      needed[id] = true;
  }
  const auto is_needed = [&](const Node& node) {
    return std::ranges::any_of(node.outputs, [&](TensorId id) { return needed[id]; });
  };
  for (size_t index = model.nodes().size(); index-- > 0;) {
    if (!is_needed(model.nodes()[index])) continue;
    for (const TensorId id : model.nodes()[index].inputs) needed[id] = true;
  }
  Copier copier(model);
  copier.copy_sources(needed);
  for (const Node& node : model.nodes()) {
    if (is_needed(node)) copier.copy(node);
  }
  const TensorId last = loss ? add_loss(copier.graph(), copier[output], *loss) : copier[output];
  return {copier.finish({}), last};
}

TensorId made_from(const Rewritten& rewritten, TensorId origin) {
  return static_cast<TensorId>(std::ranges::find(rewritten.origins, origin) - rewritten.origins.begin());
}

// The marked parameters, in the order in which they are first read.
std::vector<TensorId> in_order_of_use(const Graph& graph, std::vector<bool> marks) {
  std::vector<TensorId> parameters;
  for (const Node& node : graph.nodes()) {
    for (const TensorId id : node.inputs) {
      if (marks[id]) parameters.push_back(id);
      marks[id] = false;
    }
  }
  return parameters;
}

// Turns a forward pass into a step. Its tensors keep their ids.
void complete(Graph& graph, TensorId loss, const std::vector<TensorId>& parameters,
              const StepOptions& options) {
  std::vector<int> first_layer(graph.tensors().size(), -1);
  for (size_t index = graph.nodes().size(); index-- > 0;) {
    const Node& node = graph.nodes()[index];
    for (const TensorId id : node.inputs) first_layer[id] = graph.ops()[node.op].layer;
  }
  TensorId share = loss;
  if (options.microbatches > 1) {
    Builder build(graph);
    graph.begin_op(graph[loss].name, "Scale");
    share = build.apply("Div", build.widened(loss), static_cast<double>(options.microbatches));
  }
  const std::vector<TensorId> gradients = differentiate(graph, share, parameters);
  std::vector<Trained> trained;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (gradients[i] >= 0) trained.push_back({parameters[i], gradients[i], first_layer[parameters[i]]});
  }
  if (trained.empty()) {
    fail(
        "there is nothing to train: the loss has no gradient for any float parameter of rank 1 or more that "
        "is not frozen");
  }
  add_update(graph, loss, share, trained, options);
}

std::string key_of(const Array& value) {
  return type_of(value).append(reinterpret_cast<const char*>(value.bytes()), value.byte_size());
}

// Extends the origins of a forward pass to the sources and the named tensors of its step. The two backward
// passes differ, so the reference may gain a constant that it does not read.
void match(const Graph& step, Graph& reference, std::vector<TensorId>& origins, TensorId first_added) {
  std::unordered_map<std::string, TensorId> named, constants;
  for (TensorId id = first_added; id < std::ssize(reference.tensors()); ++id) {
    const Tensor& tensor = reference[id];
    if (!tensor.internal) named.emplace(tensor.name, id);
    if (tensor.value) constants.emplace(key_of(*tensor.value), id);
  }
  for (auto id = static_cast<TensorId>(origins.size()); id < std::ssize(step.tensors()); ++id) {
    const Tensor& tensor = step[id];
    if (tensor.value) {
      const auto [entry, is_new] = constants.try_emplace(key_of(*tensor.value));
      if (is_new) entry->second = reference.add_source(tensor);
      origins.push_back(entry->second);
    } else {
      origins.push_back(tensor.internal ? -1 : named.at(tensor.name));
    }
  }
}

}  // namespace

Loss parse_loss(std::string_view name) { return static_cast<Loss>(find_name("loss", name, kLosses)); }

Optimizer parse_optimizer(std::string_view name) {
  return static_cast<Optimizer>(find_name("optimizer", name, kOptimizers));
}

Recompute parse_recompute(std::string_view name) {
  return static_cast<Recompute>(find_name("recomputation", name, kRecomputes));
}

std::string_view name_of(Recompute recompute) { return kRecomputes[static_cast<size_t>(recompute)]; }

TrainingStep::TrainingStep(const Graph& model, const std::vector<bool>& kept, StepOptions options)
    : options_(std::move(options)) {
  check(model, options_);
  auto [forward, loss] = forward_pass(model, kept, options_.loss);
  const std::vector<bool> trains = carried(trainable(model, options_.frozen), forward.origins);
  kept_ = carried(kept, forward.origins);
  kept_[loss] = true;
  reference_ = std::move(forward.graph);
  Rewritten folded = rewrite(reference_, kept_);
  find_layers(reference_, loss);
  find_layers(folded.graph, made_from(folded, loss));
  rewritten_ = with_layers_apart(folded.graph);
  trace_back(rewritten_.origins, folded.origins);
  kept_ = carried(kept_, rewritten_.origins);

  const auto first_added = static_cast<TensorId>(reference_.tensors().size());
  std::vector<TensorId> parameters = in_order_of_use(rewritten_.graph, carried(trains, rewritten_.origins));
  complete(rewritten_.graph, made_from(rewritten_, loss), parameters, options_);
  trace_back(parameters, rewritten_.origins);
  complete(reference_, loss, parameters, options_);
  match(rewritten_.graph, reference_, rewritten_.origins, first_added);
  kept_.resize(rewritten_.origins.size());
}

Rewritten TrainingStep::realistic(Recompute recompute) const {
  const Graph& step = rewritten_.graph;
  const Rewritten recomputed = with_recomputation(step, with_sums_early(step), recompute, options_.eager);
  Rewritten fused = fuse(recomputed.graph, carried(kept_, recomputed.origins), options_.eager);
  trace_back(fused.origins, recomputed.origins);
  trace_back(fused.origins, rewritten_.origins);
  return fused;
}

}  // namespace shardplan
