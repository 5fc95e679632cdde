#include <algorithm>
#include <random>

#include "common/fail.h"
#include "executor/microbatches.h"
#include "shardplan/executor/executor.h"
#include "shardplan/graph/external.h"
#include "shardplan/layout/names.h"

namespace shardplan {
namespace {

constexpr int64_t kNoLimit = INT64_MAX;

// What the integers of a tensor are used for.
struct IndexUse {
  int64_t limit = kNoLimit;     // The size of the smallest dimension that they look up.
  bool is_computed_on = false;  // On the way there.
};

bool looks_up(const Node& node) { return node.signatures.front().merge == Merge::kBits; }

bool scatters(const Node& node) { return node.primitive->name.starts_with("Scatter"); }

// OneHot compares its indices with an Iota that is as long as its depth.
bool matches_classes(const Graph& graph, const Node& node) {
  return graph.ops()[node.op].type == "OneHot" && node.attributes.text("function", "") == "Equal";
}

std::vector<IndexUse> index_uses(const Graph& graph) {
  std::vector<IndexUse> uses(graph.tensors().size());
  const auto demand = [&](TensorId id, IndexUse use) {
    if (use.limit == kNoLimit || !is_integer(graph[id].dtype())) return;
    uses[id] = {std::min(uses[id].limit, use.limit), uses[id].is_computed_on || use.is_computed_on};
  };
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const Signature& signature = node->signatures.front();
    const std::string_view name = node->primitive->name;
    const bool computes = name == "Apply" || name == "Reduce" || name == "CumSum" || name == "Contract";
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (i == 1 && (looks_up(*node) || scatters(*node))) continue;
      for (const TensorId output : node->outputs)
        demand(node->inputs[i], {uses[output].limit, uses[output].is_computed_on || computes});
    }
    for (const Factor& factor : signature.factors) {
      if (factor.kind == FactorKind::kLookedUp || (scatters(*node) && factor.contiguous))
        demand(node->inputs[1], {factor.size});
    }
    if (matches_classes(graph, *node)) demand(node->inputs[0], {element_count(graph[node->inputs[1]].shape)});
  }
  return uses;
}

// Floats lie in [-1, 1). Integers that are not indices are small, and never 0, in case they divide.
Value draw(const Tensor& tensor, int64_t limit, uint64_t seed) {
  std::mt19937_64 random(seed);
  auto value = std::make_shared<Array>(tensor.dtype(), tensor.shape);
  const int64_t bits = 8 * size_of(tensor.dtype()) - 1;
  const bool is_index = limit != kNoLimit, is_bool = tensor.dtype() == DType::kBool;
  const uint64_t choices = is_bool ? 2
                           : is_index
                               ? std::clamp<int64_t>(limit, 1, int64_t{1} << std::min<int64_t>(bits, 62))
                               : 9;
  constexpr int64_t kChunk = 1 << 14;
  for (int64_t done = 0; done < value->size(); done += kChunk) {
    const Shape count = {std::min(kChunk, value->size() - done)};
    Array wide(is_float(tensor.dtype()) ? DType::kFloat64 : DType::kInt64, count), own(tensor.dtype(), count);
    if (is_float(tensor.dtype())) {
      std::generate_n(wide.data<double>(), count[0],
                      [&] { return static_cast<double>(random() >> 11) * 0x1p-52 - 1; });
    } else {
      std::generate_n(wide.data<int64_t>(), count[0],
                      [&] { return random() % choices + (is_index || is_bool ? 0 : 1); });
    }
    kernels::cast(wide, own);
    std::copy_n(own.bytes(), own.byte_size(), value->bytes() + done * size_of(tensor.dtype()));
  }
  return value;
}

bool indices_are_in_range(const Graph& graph, const Values& values) {
  std::vector<TensorId> rows;
  for (const Node& node : graph.nodes()) {
    if (graph.pass_of(node) == Pass::kForward && (looks_up(node) || scatters(node)))
      rows.push_back(node.outputs[0]);
  }
  try {
    for (int64_t index = 0; index < graph.microbatches; ++index)
      evaluate(graph, rows, microbatch_of(graph, values, index));
    return true;
  } catch (const Failure&) {
    return false;
  }
}

void draw_all(const Graph& graph, uint64_t seed, Sources& sources) {
  std::vector<IndexUse> uses = index_uses(graph);
  const auto redraw = [&](TensorId id) {
    sources.values[id] = draw(as_given(graph, id), uses[id].limit, seed * uses.size() + id);
  };
  std::ranges::for_each(sources.seeded, redraw);
  // Where arithmetic turns them into indices, try ever smaller ones.
  const auto can_shrink = [&](TensorId id) { return uses[id].is_computed_on && uses[id].limit > 1; };
  while (std::ranges::any_of(sources.seeded, can_shrink) && !indices_are_in_range(graph, sources.values)) {
    for (const TensorId id : sources.seeded) {
      if (!can_shrink(id)) continue;
      uses[id].limit /= 2;
      redraw(id);
    }
  }
}

// What training starts from: a parameter widened, or else zeros.
Value starting_value(const Tensor& tensor, const Values& values) {
  auto value = std::make_shared<Array>(tensor.dtype(), tensor.shape);
  if (tensor.role == Role::kMasterWeights && values.contains(tensor.parameter)) {
    kernels::cast(*values.at(tensor.parameter), *value);
  } else {
    std::fill_n(value->bytes(), value->byte_size(), std::byte{0});
  }
  return value;
}

}  // namespace

void require_weights(const Graph& graph, const NamedValues& given) {
  for (const Tensor& tensor : graph.tensors()) {
    if (tensor.external && !given.contains(tensor.name)) require_external(tensor);
  }
}

void require_suitable(const Graph& graph, const NamedValues& given) {
  std::vector<std::string_view> names;
  std::vector<TensorId> ids;
  for (const TensorId id : graph.sources()) {
    if (!graph[id].internal) names.push_back(graph[ids.emplace_back(id)].name);
  }
  for (const auto& [name, value] : given) {
    const TensorId id = ids[find_name("input", name, names)];
    const Tensor& tensor = graph[id];
    if (tensor.role == Role::kSum) fail("'{}' starts from zeros at each step, so it cannot be given", name);
    require_suits_source(graph, id, *value);
    if (tensor.role == Role::kConstant && tensor.value &&
        !std::equal(value->bytes(), value->bytes() + value->byte_size(), tensor.value->bytes())) {
      fail("'{}' is a constant of this graph, so it cannot be given another value", name);
    }
  }
}

Sources gather_sources(const Graph& graph, const NamedValues& given, uint64_t seed) {
  require_suitable(graph, given);
  Sources sources;
  std::vector<TensorId> started;
  for (const TensorId id : graph.sources()) {
    const Tensor& tensor = graph[id];
    if (const auto value = given.find(tensor.name); value != given.end() && !tensor.internal) {
      sources.values[id] = value->second;
    } else if (tensor.value || tensor.external) {
      sources.values[id] = tensor.value ? tensor.value : read_external(tensor);
    } else if (tensor.role == Role::kOptimizerState || tensor.role == Role::kMasterWeights ||
               tensor.role == Role::kSum) {
      started.push_back(id);
    } else {
      sources.seeded.push_back(id);
    }
  }
  draw_all(graph, seed, sources);
  for (const TensorId id : started) sources.values[id] = starting_value(graph[id], sources.values);
  return sources;
}

}  // namespace shardplan
