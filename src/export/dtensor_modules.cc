#include "export/dtensor_modules.h"

#include <algorithm>

namespace shardplan {
namespace {

std::string_view kind_of(const Node& node) {
  const std::string_view name = node.primitive->name;
  if (node.inputs.size() != 2) return "";
  return name == "Contract"   ? "product"
         : name == "Gather"   ? "lookup"
         : name == "Convolve" ? "convolution"
                              : "";
}

// The node that makes a tensor by rearranging another, if one does.
const Node* view_making(const Graph& graph, TensorId id) {
  const Node* node = graph[id].producer < 0 ? nullptr : &graph.nodes()[graph[id].producer];
  return node != nullptr && (node->primitive->name == "Reshape" || node->primitive->name == "Transpose")
             ? node
             : nullptr;
}

// A tensor, the one that it is a view of, and so on.
std::vector<TensorId> lineage(const Graph& graph, TensorId id) {
  std::vector<TensorId> ids = {id};
  while (const Node* view = view_making(graph, ids.back())) ids.push_back(view->inputs[0]);
  return ids;
}

// The same placement, on the other side of a view.
std::optional<TensorLayout> through(const Node& view, const TensorLayout& layout, bool forwards) {
  KnownLayouts known(view);
  (forwards ? known.inputs : known.outputs)[0] = &layout;
  const std::vector<Sharding> found = match(view, layout.mesh(), known);
  if (found.empty()) return std::nullopt;
  return (forwards ? found[0].outputs : found[0].inputs)[0];
}

// The layout of one tensor, given that of another view of the same value.
std::optional<TensorLayout> carry(const Graph& graph, std::optional<TensorLayout> layout, TensorId from,
                                  TensorId to) {
  if (from < 0) return std::nullopt;
  std::vector<TensorId> up = lineage(graph, from), down = lineage(graph, to);
  if (up.back() != down.back()) return std::nullopt;
  while (!up.empty() && !down.empty() && up.back() == down.back()) {
    up.pop_back();
    down.pop_back();
  }
  for (size_t i = 0; layout && i < up.size(); ++i)
    layout = through(*view_making(graph, up[i]), *layout, false);
  for (size_t i = down.size(); layout && i-- > 0;)
    layout = through(*view_making(graph, down[i]), *layout, true);
  return layout;
}

// The input of a node that is a view of a weight, while the other is not, or -1.
int weight_among(const Graph& graph, const Node& node) {
  if (kind_of(node).empty() || graph.pass_of(node) != Pass::kForward) return -1;
  const auto is_weight = [&](int input) {
    return graph[lineage(graph, node.inputs[input]).back()].role == Role::kParameter;
  };
  return is_weight(0) == is_weight(1) ? -1 : is_weight(0) ? 0 : 1;
}

class Finder {
 public:
  explicit Finder(const Plan& plan) : plan_(plan) {
    for (const Node& node : plan.imported.nodes()) {
      const int weight = weight_among(plan.imported, node);
      if (weight >= 0)
        written_.try_emplace({lineage(plan.imported, node.inputs[weight]).back(), kind_of(node)}, &node);
    }
    for (const Instruction& instruction : plan.program.instructions) {
      const Compute* compute = instruction.compute();
      if (compute == nullptr) continue;
      if (plan.graph.pass_of(node_of(*compute)) != Pass::kForward) {
        read_later_.insert(instruction.inputs.begin(), instruction.inputs.end());
        continue;
      }
      forward_.push_back(&instruction);
      const std::vector<TensorId>& inputs = node_of(*compute).inputs;
      for (size_t i = 0; i < inputs.size(); ++i) first_reads_.try_emplace(inputs[i], compute, i);
    }
  }

  std::vector<ModuleCall> run() {
    std::vector<ModuleCall> calls;
    for (const Instruction* instruction : forward_) {
      const Compute* compute = instruction->compute();
      const Node& node = node_of(*compute);
      const int at = weight_among(plan_.graph, node);
      if (at < 0) continue;
      const TensorId weight = lineage(plan_.graph, node.inputs[at]).back();
      const auto found = written_.extract({plan_.origins[weight], kind_of(node)});
      const auto used = carry(plan_.graph, compute->sharding.inputs[at], node.inputs[at], weight);
      if (found.empty() || !used) continue;
      const Node& written = *found.mapped();
      const TensorId made = node.outputs[0];
      calls.push_back(
          {&plan_.graph[weight], kind_of(node), *used,
           carry(plan_.imported, compute->sharding.inputs[1 - at], plan_.origins[node.inputs[1 - at]],
                 written.inputs[1 - weight_among(plan_.imported, written)]),
           carry(plan_.imported, taken_as(made), plan_.origins[made], written.outputs[0]),
           read_later_.contains(instruction->inputs[at])});
    }
    return calls;
  }

 private:
  const Node& node_of(const Compute& compute) const { return plan_.graph.nodes()[compute.node]; }

  // A sum that stays pending, as through a bias, is followed to where it is finished.
  TensorLayout taken_as(TensorId id) const {
    const auto read = first_reads_.find(id);
    if (read == first_reads_.end()) return plan_.program.buffers[plan_.program.homes[id]].layout;
    const auto& [reader, input] = read->second;
    const TensorLayout& layout = reader->sharding.inputs[input];
    const TensorId next = node_of(*reader).outputs[0];
    return !layout.pending().empty() && plan_.graph[next].shape == layout.shape() ? taken_as(next) : layout;
  }

  const Plan& plan_;
  std::map<std::pair<TensorId, std::string_view>, const Node*> written_;  // By imported weight and kind.
  std::vector<const Instruction*> forward_;
  std::set<BufferId> read_later_;
  std::map<TensorId, std::pair<const Compute*, size_t>> first_reads_;
};

}  // namespace

std::vector<ModuleCall> module_calls(const Plan& plan) { return Finder(plan).run(); }

}  // namespace shardplan
