#pragma once

#include <nlohmann/json.hpp>

#include "shardplan/graph/graph.h"

namespace shardplan {

// Keys come out sorted, which stays fast for the layouts of a large graph.
using SortedJson = nlohmann::json;

inline std::string json_line(const SortedJson& json) {
  return json.dump(-1, ' ', false, SortedJson::error_handler_t::replace);
}

// A tensor inside an op goes by the op's name and its own number.
inline std::string name_of_tensor(const Graph& graph, TensorId id) {
  const Tensor& tensor = graph[id];
  return tensor.internal && tensor.producer >= 0
             ? graph.ops()[graph.nodes()[tensor.producer].op].name + tensor.name
             : tensor.name;
}

}  // namespace shardplan
