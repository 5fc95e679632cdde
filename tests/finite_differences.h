// Checks `differentiate` against central differences.
#pragma once

#include "graphs.h"
#include "shardplan/graph/gradient.h"
#include "shardplan/graph/primitive.h"

namespace shardplan {

struct DifferenceOptions {
  // Floats that are not given are drawn from this range.
  double low = -1;
  double high = 1;
  NamedValues given;
};

// Appends a scalar in which each element of each float64 output has a weight of its own.
inline TensorId add_weighted_loss(Graph& graph, std::mt19937_64& random) {
  const auto constant = [&](const Value& value) {
    return graph.add_source({.role = Role::kConstant,
                             .element = {value->dtype()},
                             .shape = value->shape(),
                             .value = value,
                             .internal = true});
  };
  graph.begin_op("loss", "Loss");
  TensorId loss = constant(array({}, {0}, DType::kFloat64));
  for (const TensorId output : graph.outputs()) {
    if (graph[output].dtype() != DType::kFloat64) continue;
    const Shape shape = graph[output].shape;
    Numbers weights(element_count(shape));
    for (double& weight : weights) weight = static_cast<double>(pick(random, 500, 1500)) / 1000;
    Shape axes(shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    const TensorId weighted = graph.add_node(
        "Apply", {output, constant(array(shape, weights, DType::kFloat64))}, {{"function", "Mul"}})[0];
    const TensorId sum = graph.add_node("Reduce", {weighted}, {{"merge", "sum"}, {"axes", axes}})[0];
    loss = graph.add_node("Apply", {loss, sum}, {{"function", "Add"}})[0];
  }
  return loss;
}

// Requires the right gradient for each element of each float64 input and parameter. Returns how many of those
// gradients are not zero, so that a caller can tell that something was checked.
inline int64_t expect_finite_differences(Graph graph, const DifferenceOptions& options = {}) {
  constexpr double kStep = 1e-6;
  std::mt19937_64 random(1);
  Values values = gather_sources(graph, options.given).values;
  std::vector<TensorId> sources;
  for (const TensorId id : graph.sources()) {
    if (graph[id].role == Role::kConstant || graph[id].dtype() != DType::kFloat64) continue;
    sources.push_back(id);
    if (options.given.contains(graph[id].name)) continue;
    Numbers numbers(element_count(graph[id].shape));
    for (double& number : numbers)
      number = options.low + (options.high - options.low) * static_cast<double>(random() >> 11) * 0x1p-53;
    values[id] = array(graph[id].shape, numbers, DType::kFloat64);
  }
  const TensorId loss = add_weighted_loss(graph, random);
  const std::vector<TensorId> gradients = differentiate(graph, loss, sources);

  int64_t nonzero = 0;
  for (size_t i = 0; i < sources.size(); ++i) {
    const Shape shape = graph[sources[i]].shape;
    const Numbers point = values.at(sources[i])->to_doubles();
    const auto loss_at = [&](size_t element, double step) {
      Numbers moved = point;
      moved[element] += step;
      Values near = values;
      near[sources[i]] = array(shape, moved, DType::kFloat64);
      return evaluate(graph, std::span(&loss, 1), near)[0]->to_doubles()[0];
    };
    Numbers slopes(point.size());
    for (size_t element = 0; element < point.size(); ++element) {
      slopes[element] = (loss_at(element, kStep) - loss_at(element, -kStep)) / (2 * kStep);
      EXPECT_TRUE(std::isfinite(slopes[element])) << graph.describe(sources[i]) << " is out of the domain";
      nonzero += std::abs(slopes[element]) > 1e-4 ? 1 : 0;
    }
    const Value found = gradients[i] < 0 ? array(shape, Numbers(point.size()), DType::kFloat64)
                                         : evaluate(graph, std::span(&gradients[i], 1), values)[0];
    EXPECT_TRUE(close(*found, *array(shape, slopes, DType::kFloat64), 1e-5, 1e-6))
        << "in the gradient of " << graph.describe(sources[i]);
  }
  return nonzero;
}

}  // namespace shardplan
