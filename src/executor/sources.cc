#include "executor/sources.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "common/fail.h"
#include "executor/microbatches.h"
#include "shardplan/executor/executor.h"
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
Supply draw(const Tensor& tensor, int64_t limit, uint64_t seed) {
  const int64_t bits = 8 * size_of(tensor.dtype()) - 1;
  const bool is_index = limit != kNoLimit, is_bool = tensor.dtype() == DType::kBool;
  const uint64_t choices = is_bool ? 2
                           : is_index
                               ? std::clamp<int64_t>(limit, 1, int64_t{1} << std::min<int64_t>(bits, 62))
                               : 9;
  const DType wide = is_float(tensor.dtype()) ? DType::kFloat64 : DType::kInt64;
  const auto open = [=]() -> Supply::Reader {
    return [=, random = std::mt19937_64(seed), next = int64_t{0}](int64_t first, int64_t count,
                                                                  std::byte* into) mutable {
      random.discard(first - std::exchange(next, first + count));
      if (wide == DType::kFloat64) {
        std::generate_n(reinterpret_cast<double*>(into), count,
                        [&] { return static_cast<double>(random() >> 11) * 0x1p-52 - 1; });
      } else {
        std::generate_n(reinterpret_cast<int64_t*>(into), count,
                        [&] { return random() % choices + (is_index || is_bool ? 0 : 1); });
      }
    };
  };
  return Supply{wide, tensor.shape, nullptr, open}.cast_to(tensor.dtype());
}

bool indices_are_in_range(const Graph& graph, const Supplies& supplies) {
  std::vector<TensorId> rows;
  for (const Node& node : graph.nodes()) {
    if (graph.pass_of(node) == Pass::kForward && (looks_up(node) || scatters(node)))
      rows.push_back(node.outputs[0]);
  }
  try {
    Values values;
    for (const TensorId id : graph.needed_for(rows)) {
      if (supplies.contains(id)) values[id] = supplies.at(id).whole();
    }
    for (int64_t index = 0; index < graph.microbatches; ++index)
      evaluate(graph, rows, microbatch_of(graph, values, index));
    return true;
  } catch (const Failure&) {
    return false;
  }
}

// What training starts from: a parameter widened, or else zeros.
Supply starting_value(const Tensor& tensor, const Supplies& supplies) {
  if (tensor.role == Role::kMasterWeights && supplies.contains(tensor.parameter))
    return supplies.at(tensor.parameter).cast_to(tensor.dtype());
  const auto zeros = [bytes = size_of(tensor.dtype())](int64_t, int64_t count, std::byte* into) {
    std::memset(into, 0, count * bytes);
  };
  return {tensor.dtype(), tensor.shape, nullptr, [zeros] { return zeros; }};
}

NamedSupplies named_supplies(const NamedValues& values) {
  NamedSupplies supplies;
  for (const auto& [name, value] : values) supplies[name] = Supply::of(value);
  return supplies;
}

}  // namespace

void require_suitable(const Graph& graph, const NamedSupplies& given) {
  std::vector<std::string_view> names;
  std::vector<TensorId> ids;
  for (const TensorId id : graph.sources()) {
    if (!graph[id].internal) names.push_back(graph[ids.emplace_back(id)].name);
  }
  for (const auto& [name, supply] : given) {
    const TensorId id = ids[find_name("input", name, names)];
    const Tensor& tensor = graph[id];
    if (tensor.role == Role::kSum) fail("'{}' starts from zeros at each step, so it cannot be given", name);
    require_suits_source(graph, id, supply.dtype, supply.shape);
    if (tensor.role != Role::kConstant || !tensor.value) continue;
    const Value value = supply.whole();
    if (!std::equal(value->bytes(), value->bytes() + value->byte_size(), tensor.value->bytes()))
      fail("'{}' is a constant of this graph, so it cannot be given another value", name);
  }
}

SuppliedSources supply_sources(const Graph& graph, const NamedSupplies& given, uint64_t seed, World& world,
                               const std::function<void(const Supplies&)>& before_reading) {
  require_suitable(graph, given);
  SuppliedSources sources;
  Supplies& supplies = sources.supplies;
  std::vector<TensorId> started;
  for (const TensorId id : graph.sources()) {
    const Tensor& tensor = graph[id];
    if (const auto supply = given.find(tensor.name); supply != given.end() && !tensor.internal) {
      supplies[id] = supply->second;
    } else if (tensor.value || tensor.external) {
      supplies[id] = tensor.value ? Supply::of(tensor.value) : Supply::from_external(tensor);
    } else if (tensor.role == Role::kOptimizerState || tensor.role == Role::kMasterWeights ||
               tensor.role == Role::kSum) {
      started.push_back(id);
    } else {
      sources.seeded.push_back(id);
    }
  }
  std::vector<IndexUse> uses = index_uses(graph);
  const auto redraw = [&](TensorId id) {
    supplies[id] = draw(as_given(graph, id), uses[id].limit, seed * uses.size() + id);
  };
  std::ranges::for_each(sources.seeded, redraw);
  for (const TensorId id : started) supplies[id] = starting_value(graph[id], supplies);
  if (before_reading) before_reading(supplies);

  // Where arithmetic turns them into indices, try ever smaller ones. Only the leader has to find out.
  const auto can_shrink = [&](TensorId id) { return uses[id].is_computed_on && uses[id].limit > 1; };
  while (std::ranges::any_of(sources.seeded, can_shrink)) {
    if (world.follow(world.leads() && indices_are_in_range(graph, supplies))) break;
    for (const TensorId id : sources.seeded) {
      if (!can_shrink(id)) continue;
      uses[id].limit /= 2;
      redraw(id);
    }
  }
  return sources;
}

void require_suitable(const Graph& graph, const NamedValues& given) {
  require_suitable(graph, named_supplies(given));
}

Sources gather_sources(const Graph& graph, const NamedValues& given, uint64_t seed) {
  SuppliedSources sources = supply_sources(graph, named_supplies(given), seed, one_process());
  return {values_of(sources.supplies), std::move(sources.seeded)};
}

}  // namespace shardplan
