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

void require_suits_source(const Graph& graph, TensorId source, DType dtype, const Shape& shape) {
  const Tensor wanted = as_given(graph, source);
  if (wanted.dtype() == dtype && wanted.shape == shape) return;
  const std::string why =
      is_stacked(graph, source)
          ? fmt::format("each input needs a leading dimension for the {} microbatches: ", graph.microbatches)
          : "";
  fail("{}'{}' must be {}, but its value is {}", why, wanted.name, type_of(wanted),
       type_of(Tensor{.element = {dtype}, .shape = shape}));
}

Values microbatch_of(const Graph& graph, Values sources, int64_t index) {
  for (auto& [id, value] : sources) {
    if (!is_stacked(graph, id)) continue;
    require_suits_source(graph, id, value->dtype(), value->shape());
    const Shape& shape = graph[id].shape;
    value = std::make_shared<Array>(value->view(shape, index * element_count(shape)).clone());
  }
  return sources;
}

}  // namespace shardplan
