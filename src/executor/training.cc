#include "shardplan/executor/training.h"

#include "executor/microbatches.h"

namespace shardplan {

std::vector<Value> run_unsharded(const Graph& graph, Values sources) {
  std::vector<TensorId> sums;
  for (TensorId id = 0; id < std::ssize(graph.tensors()); ++id) {
    if (graph[id].replaces >= 0 && graph[graph[id].replaces].role == Role::kSum) sums.push_back(id);
  }
  for (int64_t index = 0; index + 1 < graph.microbatches; ++index) {
    const std::vector<Value> totals = evaluate(graph, sums, microbatch_of(graph, sources, index));
    for (size_t i = 0; i < sums.size(); ++i) sources[graph[sums[i]].replaces] = totals[i];
  }
  return evaluate(graph, graph.outputs(), microbatch_of(graph, std::move(sources), graph.microbatches - 1));
}

void feed_back(const Graph& graph, const std::vector<Value>& outputs, Values& sources) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorId source = graph[graph.outputs()[i]].replaces;
    if (source >= 0) sources[source] = outputs[i];
  }
}

}  // namespace shardplan
