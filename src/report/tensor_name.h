#pragma once

#include "shardplan/graph/graph.h"

namespace shardplan {

// A tensor inside an op goes by the op's name and its own number.
inline std::string name_of_tensor(const Graph& graph, TensorId id) {
  const Tensor& tensor = graph[id];
  return tensor.internal && tensor.producer >= 0
             ? graph.ops()[graph.nodes()[tensor.producer].op].name + tensor.name
             : tensor.name;
}

}  // namespace shardplan
