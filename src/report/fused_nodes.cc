#include "report/fused_nodes.h"

#include <algorithm>

namespace shardplan {
namespace {

// Of a step's result. Each dimension is split as in the inputs that have it, and a sum passes all or none.
TensorLayout layout_of_steps(const std::vector<TensorLayout>& inputs, const Shape& shape) {
  std::vector<Split> dims(shape.begin(), shape.end());
  for (const TensorLayout& input : inputs) {
    for (size_t back = 1; back <= std::min(shape.size(), input.dims().size()); ++back) {
      const Split& split = input.dims()[input.dims().size() - back];
      if (!split.is_whole()) dims[dims.size() - back] = split;
    }
  }
  return {inputs[0].mesh(), std::move(dims), inputs[0].pending(), inputs[0].merge()};
}

std::vector<FusedNode> nodes_within(const Plan& plan, const Node& kernel, const Sharding& sharding) {
  const Graph& imported = plan.imported;
  std::map<TensorId, TensorLayout> layouts;
  for (size_t i = 0; i < kernel.inputs.size(); ++i)
    layouts[plan.origins[kernel.inputs[i]]] = sharding.inputs[i];
  const TensorId result = plan.origins[kernel.outputs[0]];
  if (result < 0 || layouts.contains(-1)) return {};

  std::set<int> nodes;
  for (std::vector<TensorId> open = {result}; !open.empty();) {
    const TensorId id = open.back();
    open.pop_back();
    const Tensor& tensor = imported[id];
    if (layouts.contains(id)) continue;
    if (tensor.producer < 0) {
      // A constant that is written into the kernel.
      layouts[id] = TensorLayout::replicated(plan.program.mesh, tensor.shape);
      continue;
    }
    layouts[id] = id == result ? sharding.outputs[0] : layout_of_steps(sharding.inputs, tensor.shape);
    nodes.insert(tensor.producer);
    const std::vector<TensorId>& inputs = imported.nodes()[tensor.producer].inputs;
    open.insert(open.end(), inputs.begin(), inputs.end());
  }

  std::vector<FusedNode> fused;
  fused.reserve(nodes.size());
  for (const int index : nodes) {
    FusedNode& step = fused.emplace_back(FusedNode{&imported.nodes()[index]});
    for (const TensorId id : step.node->inputs) step.sharding.inputs.push_back(layouts[id]);
    for (const TensorId id : step.node->outputs) step.sharding.outputs.push_back(layouts[id]);
  }
  return fused;
}

}  // namespace

std::vector<std::vector<FusedNode>> fused_nodes(const Plan& plan) {
  std::vector<std::vector<FusedNode>> fused(plan.graph.nodes().size());
  if (plan.graph.is_training_step()) return fused;
  for (const Instruction& instruction : plan.program.instructions) {
    const Compute* compute = instruction.compute();
    if (compute == nullptr) continue;
    const Node& node = plan.graph.nodes()[compute->node];
    if (node.primitive->name == "Fused") fused[compute->node] = nodes_within(plan, node, compute->sharding);
  }
  return fused;
}

}  // namespace shardplan
