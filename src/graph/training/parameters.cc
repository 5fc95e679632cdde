#include "graph/training/parameters.h"

#include <algorithm>
#include <array>

#include "common/glob.h"
#include "graph/primitives/all.h"

namespace shardplan {
namespace {

using namespace primitives;

bool is_named_as_statistic(const std::string& name) {
  constexpr std::array kWords = {"running_mean", "running_var", "moving_mean", "moving_var",
                                 "moving_variance"};
  // TensorFlow's names go on with ":0" or "/read".
  return std::ranges::any_of(kWords, [&](const std::string& word) {
    return name.ends_with(word) || name.find(word + ':') != std::string::npos ||
           name.find(word + '/') != std::string::npos;
  });
}

// The parameter that is this node's mean or variance, or else some other tensor, or -1. BatchNormalization
// computes sqrt(variance + epsilon) and bias - mean * scale.
TensorId statistic_behind(const Graph& graph, const Node& node) {
  if (node.primitive != &kApply || graph.ops()[node.op].type != "BatchNormalization") return -1;
  const std::string function = node.attributes.text("function");
  if (function != "Sqrt" && function != "Sub") return -1;
  const auto producer = [&](TensorId id) {
    return graph[id].producer < 0 ? nullptr : &graph.nodes()[graph[id].producer];
  };
  TensorId id = node.inputs.back();
  for (const Node* before = producer(id); before != nullptr; before = producer(id)) {
    if (before->op != node.op && before->primitive != &kCast && before->primitive != &kReshape) break;
    id = before->inputs.front();
  }
  return id;
}

}  // namespace

std::vector<bool> trainable(const Graph& model, const std::vector<std::string>& frozen) {
  std::vector<TensorId> parameters = model.sources();
  std::erase_if(parameters, [&](TensorId id) { return model[id].role != Role::kParameter; });
  std::vector<bool> marks(model.tensors().size());
  for (const TensorId id : parameters) {
    const Tensor& tensor = model[id];
    marks[id] = is_float(tensor.dtype()) && !tensor.shape.empty() && !is_named_as_statistic(tensor.name);
  }
  for (const Node& node : model.nodes()) {
    if (model.ops()[node.op].type == "Trainable") {
      const Tensor& tensor = model[node.inputs[0]];
      marks[node.inputs[0]] = tensor.role == Role::kParameter && is_float(tensor.dtype());
    }
    if (const TensorId id = statistic_behind(model, node); id >= 0) marks[id] = false;
  }
  std::vector<std::string> names;
  names.reserve(parameters.size());
  for (const TensorId id : parameters) {
    names.push_back(model[id].name);
    if (model.frozen.contains(model[id].name)) marks[id] = false;
  }
  const GlobIndex index(std::move(names));
  for (const std::string& glob : frozen) {
    const std::vector<size_t> found = index.matching(glob);
    if (found.empty()) fail("--freeze '{}' matches no parameter", glob);
    for (const size_t i : found) marks[parameters[i]] = false;
  }
  return marks;
}

}  // namespace shardplan
