#include "report/named_layouts.h"

#include "report/fused_nodes.h"
#include "report/parameters.h"

namespace shardplan {

std::map<std::string, TensorLayout> named_layouts(const Plan& plan) {
  std::map<std::string, TensorLayout> layouts;
  const std::vector<Buffer>& buffers = plan.program.buffers;
  const auto add = [&](const Tensor& tensor, const TensorLayout& layout) {
    if (!tensor.internal) layouts.try_emplace(tensor.name, layout);
  };
  for (const BufferId home : plan.program.homes) add(plan.graph[buffers[home].tensor], buffers[home].layout);
  // A tensor that is never stored has the layout in which a kernel first works it out.
  for (const std::vector<FusedNode>& kernel : fused_nodes(plan)) {
    for (const auto& [node, sharding] : kernel) {
      for (size_t i = 0; i < node->inputs.size(); ++i)
        add(plan.imported[node->inputs[i]], sharding.inputs[i]);
    }
  }
  if (!plan.graph.is_training_step()) return layouts;
  for (const auto& [tensor, own] : buffers_by_parameter(plan.graph, plan.program)) {
    for (const auto& [suffix, id] : {std::pair(":use", own.use), std::pair(":state", own.state)}) {
      if (id >= 0) layouts[plan.graph[tensor].name + suffix] = buffers[id].layout;
    }
  }
  return layouts;
}

}  // namespace shardplan
