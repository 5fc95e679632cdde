#include "executor/microbatches.h"

#include "common/fail.h"

namespace shardplan {
namespace {

bool is_stacked(const Graph& graph, TensorId source) {
  return graph.microbatches > 1 && graph[source].role == Role::kInput;
}

}  // namespace

Tensor as_given(const Graph& graph, TensorId source) {
  Tensor tensor = graph[source];
  if (is_stacked(graph, source)) tensor.shape.insert(tensor.shape.begin(), graph.microbatches);
  return tensor;
}

void require_suits_source(const Graph& graph, TensorId source, const Array& value) {
  if (!is_stacked(graph, source)) return require_suits(graph[source], value);
  within(fmt::format("each input needs a leading dimension for the {} microbatches", graph.microbatches),
         [&] { require_suits(as_given(graph, source), value); });
}

Values microbatch_of(const Graph& graph, Values sources, int64_t index) {
  for (auto& [id, value] : sources) {
    if (!is_stacked(graph, id)) continue;
    require_suits_source(graph, id, *value);
    const Shape& shape = graph[id].shape;
    value = std::make_shared<Array>(value->view(shape, index * element_count(shape)).clone());
  }
  return sources;
}

}  // namespace shardplan
