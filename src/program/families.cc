#include "program/families.h"

#include <algorithm>

namespace shardplan {
namespace {

void find_weights(const Graph& graph, std::vector<Family>& families) {
  std::vector<bool> varies(families.size());
  for (TensorId id = 0; id < std::ssize(families); ++id) {
    const Role role = graph[id].role;
    varies[id] = role == Role::kInput || role == Role::kSum;
    if (role == Role::kParameter || role == Role::kOptimizerState || role == Role::kMasterWeights)
      families[id] = Family::kWeight;
  }
  for (const Node& node : graph.nodes()) {
    const bool reads_data = std::ranges::any_of(node.inputs, [&](TensorId id) { return varies[id]; });
    const bool reads_weights =
        std::ranges::any_of(node.inputs, [&](TensorId id) { return families[id] == Family::kWeight; });
    for (const TensorId id : node.outputs) {
      varies[id] = reads_data;
      if ((reads_weights && !reads_data) || graph.pass_of(node) == Pass::kUpdate)
        families[id] = Family::kWeight;
    }
  }
}

void find_gradients(const Graph& graph, std::vector<Family>& families) {
  for (TensorId id = 0; id < std::ssize(families); ++id) {
    const Tensor& tensor = graph[id];
    const Role role = tensor.replaces >= 0 ? graph[tensor.replaces].role : tensor.role;
    if (role == Role::kSum || (role == Role::kComputed && tensor.parameter >= 0))
      families[id] = Family::kGradient;
  }
  std::vector<bool> has_other_use(families.size());
  for (size_t index = graph.nodes().size(); index-- > 0;) {
    const Node& node = graph.nodes()[index];
    if (graph.pass_of(node) != Pass::kBackward) continue;
    for (const TensorId id : node.outputs) {
      if (!has_other_use[id]) families[id] = Family::kGradient;
    }
    if (families[node.outputs[0]] == Family::kGradient && only_carries(node)) continue;
    for (const TensorId id : node.inputs) has_other_use[id] = true;
  }
}

}  // namespace

bool only_carries(const Node& node) {
  return std::ranges::all_of(node.signatures.front().factors, [](const Factor& factor) {
    return factor.kind == FactorKind::kParallel || factor.kind == FactorKind::kOffset || factor.size == 1;
  });
}

std::vector<Family> families_of(const Graph& graph) {
  std::vector<Family> families(graph.tensors().size(), Family::kData);
  find_weights(graph, families);
  find_gradients(graph, families);
  return families;
}

}  // namespace shardplan
