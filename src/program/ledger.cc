#include "program/ledger.h"

#include <algorithm>

namespace shardplan {
namespace {

MemoryKind kind_of_source(const Tensor& source) {
  switch (source.role) {
    case Role::kInput:
      return &MemoryUse::activations;
    case Role::kOptimizerState:
    case Role::kMasterWeights:
      return &MemoryUse::optimizer_state;
    case Role::kSum:
      return source.parameter >= 0 ? &MemoryUse::gradients : &MemoryUse::temporaries;
    default:
      return &MemoryUse::parameters;
  }
}

// By tensor: whether the forward pass makes it and the backward pass reads it.
std::vector<bool> find_saved(const Graph& graph) {
  std::vector<bool> saved(graph.tensors().size());
  for (const Node& node : graph.nodes()) {
    if (graph.pass_of(node) != Pass::kBackward) continue;
    for (const TensorId id : node.inputs) {
      const int producer = graph[id].producer;
      saved[id] = producer >= 0 && graph.pass_of(graph.nodes()[producer]) == Pass::kForward;
    }
  }
  // A view is kept in the memory of its input.
  for (size_t index = graph.nodes().size(); index-- > 0;) {
    const Node& node = graph.nodes()[index];
    if (node.primitive->reinterprets && saved[node.outputs[0]]) saved[node.inputs[0]] = true;
  }
  return saved;
}

}  // namespace

Ledger::Ledger(const Graph& graph, const Program& program, const std::vector<int64_t>& bytes,
               const std::vector<bool>& is_reserved, const std::vector<Family>& families)
    : graph_(graph),
      program_(program),
      bytes_(bytes),
      is_reserved_(is_reserved),
      families_(families),
      saved_(find_saved(graph)),
      stored_(saved_.size(), -1),
      replacement_(saved_.size(), -1),
      kinds_(bytes.size()) {
  for (const BufferId id : program.sources) stored_[program.buffers[id].tensor] = id;
  for (TensorId id = 0; id < std::ssize(saved_); ++id) {
    if (graph[id].replaces >= 0) replacement_[graph[id].replaces] = program.homes[id];
  }
}

void Ledger::take(BufferId id) {
  kinds_[id] = kind_of(id);
  use_.*kinds_[id] += bytes_[id];
}

void Ledger::free(BufferId id) {
  if (kinds_[id] == nullptr) return;  // A view.
  use_.*std::exchange(kinds_[id], nullptr) -= bytes_[id];
  const TensorId tensor = program_.buffers[id].tensor;
  const BufferId next = stored_[tensor] == id ? replacement_[tensor] : -1;
  if (next < 0 || kinds_[next] == nullptr) return;
  use_.*kinds_[next] -= bytes_[next];
  take(next);
}

std::vector<std::pair<BufferId, MemoryKind>> Ledger::live() const {
  std::vector<std::pair<BufferId, MemoryKind>> found;
  for (BufferId id = 0; id < std::ssize(kinds_); ++id) {
    if (kinds_[id] != nullptr) found.emplace_back(id, kinds_[id]);
  }
  std::ranges::sort(found, {}, [&](const auto& one) { return std::pair(-bytes_[one.first], one.first); });
  return found;
}

MemoryKind Ledger::kind_of(BufferId id) const {
  const TensorId tensor_id = program_.buffers[id].tensor;
  const Tensor& tensor = graph_[tensor_id];
  if (stored_[tensor_id] == id || tensor.role == Role::kInput) return kind_of_source(tensor);
  if (is_reserved_[id]) return &MemoryUse::gradients;
  if (saved_[tensor_id] && families_[tensor_id] == Family::kData) return &MemoryUse::activations;
  if (program_.homes[tensor_id] != id) return &MemoryUse::temporaries;
  if (tensor.replaces >= 0) {
    // A new value counts as the stored one once that is gone.
    const bool is_held = kinds_[stored_[tensor.replaces]] != nullptr;
    return is_held ? &MemoryUse::temporaries : kind_of_source(graph_[tensor.replaces]);
  }
  const bool is_gradient = tensor.parameter >= 0 && program_.buffers[id].layout.pending().empty();
  return is_gradient ? &MemoryUse::gradients : &MemoryUse::temporaries;
}

}  // namespace shardplan
