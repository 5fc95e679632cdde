#include "shardplan/graph/evaluate.h"

#include <set>

#include "common/fail.h"
#include "shardplan/graph/primitive.h"

namespace shardplan {

std::vector<Value> evaluate_node(const Graph& graph, const Node& node, const std::vector<Value>& inputs) {
  const Sharding sharding = replicated(graph, node, Mesh());
  Call call{{graph, node}, sharding};
  for (const Value& input : inputs) call.in.push_back(input.get());
  std::vector<Value> outputs;
  for (const TensorId id : node.outputs) {
    auto output = std::make_shared<Array>(allocate(graph[id].element, graph[id].shape));
    call.out.push_back(output.get());
    outputs.push_back(std::move(output));
  }
  run_kernel(call);
  return outputs;
}

std::vector<Value> evaluate(const Graph& graph, std::span<const TensorId> wanted, const Values& given) {
  // Only what is needed is visited, since importing a large model asks for many small values.
  Values values;
  std::map<TensorId, int> uses;
  std::set<int> nodes;
  for (std::vector<TensorId> open(wanted.begin(), wanted.end()); !open.empty();) {
    const TensorId id = open.back();
    open.pop_back();
    if (uses[id]++ > 0) continue;
    const Tensor& tensor = graph[id];
    if (const auto found = given.find(id); found != given.end()) {
      values[id] = found->second;
    } else if (tensor.producer < 0) {
      if (!tensor.value) fail("the value of '{}' is not known", tensor.name);
      values[id] = tensor.value;
    } else if (nodes.insert(tensor.producer).second) {
      const std::vector<TensorId>& inputs = graph.nodes()[tensor.producer].inputs;
      open.insert(open.end(), inputs.begin(), inputs.end());
    }
  }

  const auto take = [&](std::span<const TensorId> ids) {
    std::vector<Value> taken;
    for (const TensorId id : ids) taken.push_back(--uses[id] == 0 ? std::move(values[id]) : values[id]);
    return taken;
  };
  for (const int index : nodes) {
    const Node& node = graph.nodes()[index];
    std::vector<Value> outputs = evaluate_node(graph, node, take(node.inputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (uses[node.outputs[i]] > 0) values.try_emplace(node.outputs[i], std::move(outputs[i]));
    }
  }
  return take(wanted);
}

}  // namespace shardplan
