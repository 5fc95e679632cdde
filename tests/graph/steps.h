// Models to train in tests, and ways to look at their steps.
#pragma once

#include <fmt/ranges.h>

#include <random>

#include "graphs.h"
#include "shardplan/graph/primitive.h"
#include "shardplan/graph/training.h"

namespace shardplan {

// As spec(), but the sources whose names start with a capital are parameters.
inline Graph model_of(const std::string& json) {
  const Graph written = parse_spec(json);
  std::vector<std::string> groups[2];
  for (const TensorId id : written.sources()) {
    const Tensor& tensor = written[id];
    if (tensor.role != Role::kInput) continue;
    groups[std::isupper(tensor.name[0]) != 0 ? 1 : 0].push_back(
        fmt::format(R"("{}": {{"dtype": "{}", "shape": {}}})", tensor.name, name_of(tensor.dtype()),
                    to_string(tensor.shape)));
  }
  return parse_spec(fmt::format(R"({{"inputs": {{{}}}, "parameters": {{{}}}, {})", fmt::join(groups[0], ","),
                                fmt::join(groups[1], ","), json.substr(json.find("\"nodes\""))));
}

inline std::vector<bool> marks_of(const Graph& graph, const std::vector<std::string>& names = {}) {
  std::vector<bool> marks(graph.tensors().size());
  for (const std::string& name : names) marks[graph.find(name).value()] = true;
  return marks;
}

inline TrainingStep step_of(const Graph& model, const StepOptions& options) {
  return {model, marks_of(model), options};
}

inline int count_of(const Graph& graph, std::string_view primitive) {
  return std::ranges::count_if(graph.nodes(),
                               [&](const Node& node) { return node.primitive->name == primitive; });
}

// Floats are drawn unless they are stored, integers are 0 or 1, and the state is that of a later step.
inline Values drawn_sources(const Graph& graph) {
  std::mt19937_64 random(1);
  Values values;
  for (const TensorId id : graph.sources()) {
    const Tensor& tensor = graph[id];
    Numbers numbers(element_count(tensor.shape));
    for (double& number : numbers) {
      number = !is_float(tensor.dtype())              ? static_cast<double>(pick(random, 0, 1))
               : tensor.role == Role::kOptimizerState ? static_cast<double>(pick(random, 1, 9)) / 16
                                                      : static_cast<double>(pick(random, -99, 99)) / 128;
    }
    values[id] = tensor.value ? tensor.value : array(tensor.shape, numbers, tensor.dtype());
  }
  return values;
}

// Requires that each tensor with an origin has that tensor's name, if any, and its value.
inline void expect_same_values(const Rewritten& made, const Graph& from, double tolerance) {
  ASSERT_EQ(made.origins.size(), made.graph.tensors().size());
  const Values sources = drawn_sources(from);
  Values given;
  std::vector<TensorId> own, theirs, outputs;
  for (TensorId id = 0; id < std::ssize(made.origins); ++id) {
    const Tensor& tensor = made.graph[id];
    const TensorId origin = made.origins[id];
    if (tensor.producer < 0) given[id] = sources.at(origin);
    if (!tensor.internal) {
      ASSERT_GE(origin, 0) << tensor.name;
      EXPECT_EQ(tensor.name, from[origin].name);
    }
    if (origin < 0 || tensor.element.list) continue;
    own.push_back(id);
    theirs.push_back(origin);
  }
  for (const TensorId id : made.graph.outputs()) outputs.push_back(made.origins[id]);
  EXPECT_EQ(outputs, from.outputs());
  const std::vector<Value> got = evaluate(made.graph, own, given), expected = evaluate(from, theirs, sources);
  for (size_t i = 0; i < own.size(); ++i)
    ASSERT_TRUE(close(*got[i], *expected[i], tolerance, tolerance)) << made.graph.describe(own[i]);
}

struct Transformer {
  int layers = 2;
  std::string dtype = "float64";
  // Llama's block, with a table that all layers share. Otherwise BERT's.
  bool is_llama = true;

  static constexpr int64_t kTokens = 2 * 6, kWidth = 8;

  Graph model() const {
    std::string sources = "ids:int64:2,6";
    std::vector<std::string> nodes;
    const auto parameter = [&](const std::string& name, std::string_view shape) {
      sources += fmt::format(" {}:{}:{}", name, dtype, shape);
      return name;
    };
    std::string prefix;
    const auto add = [&](std::string_view op, const std::string& inputs, const std::string& name,
                         std::string_view attrs = "") {
      nodes.push_back(node(op, inputs, prefix + name, fmt::format(R"("attrs": {{{}}})", attrs)));
      return prefix + name;
    };
    const auto linear = [&](const std::string& x, const std::string& name, std::string_view shape) {
      return add("MatMul", x + " " + parameter("W" + prefix + name, shape), name);
    };
    const auto norm = [&](const std::string& x, const std::string& name) {
      return add(is_llama ? "RMSNormalization" : "LayerNormalization",
                 x + " " + parameter("G" + prefix + name, "8"), name);
    };
    std::string x = add("Gather", parameter("Embedding", "11,8") + " ids", "embedded");
    const std::string table = is_llama ? add("Cos", parameter("Angles", "6,8"), "table") : "";
    if (!is_llama) x = norm(x, "first");
    const auto both = [](const std::string& a, const std::string& b) { return a + " " + b; };
    for (int layer = 0; layer < layers; ++layer) {
      prefix = fmt::format("{}.", layer);
      std::string in = is_llama ? norm(x, "n1") : x;
      std::string q = linear(in, "q", "8,8");
      const std::string k = linear(in, "k", "8,8"), v = linear(in, "v", "8,8");
      if (is_llama) q = add("Mul", both(q, table), "turned");
      const std::string keys = add("Transpose", k, "keys", R"("perm": [0, 2, 1])");
      const std::string odds = add("Softmax", add("MatMul", both(q, keys), "scores"), "odds");
      x = add("Add", both(x, linear(add("MatMul", both(odds, v), "mixed"), "o", "8,8")), "x1");
      in = norm(x, "n2");
      if (!is_llama) x = in;
      std::string hidden = linear(in, "gate", "8,32");
      if (is_llama) {
        hidden = add("Mul", both(hidden, add("Sigmoid", hidden, "sigmoid")), "silu");
        hidden = add("Mul", both(hidden, linear(in, "up", "8,32")), "hidden");
      } else {
        hidden = add("Gelu", hidden, "hidden");
      }
      x = add("Add", both(x, linear(hidden, "down", "32,8")), "x2");
      if (!is_llama) x = norm(x, "out");
    }
    prefix = "";
    linear(is_llama ? norm(x, "last") : x, "logits", "8,11");
    return model_of(spec(sources, nodes));
  }
};

}  // namespace shardplan
