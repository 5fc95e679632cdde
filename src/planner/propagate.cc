#include "planner/propagate.h"

#include <algorithm>
#include <numeric>

#include "planner/enumerate.h"

namespace shardplan {
namespace {

// How each tensor is known to be split so far.
class Splits {
 public:
  Splits(const Graph& graph, const Mesh& mesh) : graph_(graph), mesh_(mesh) {
    for (const Tensor& tensor : graph.tensors())
      layouts_.push_back(TensorLayout::replicated(mesh, tensor.shape));
  }

  void fix(TensorId id, const TensorLayout& layout) {
    layouts_[id] = layout.merged();
    fixed_.insert(id);
  }

  // Takes the layout if it keeps what is known and splits further.
  bool refine(TensorId id, const TensorLayout& layout) {
    const auto ways = [](const Split& split) { return group_size(split.axes()); };
    const auto keeps = [&](const Split& known, const Split& next) {
      return known == next || ways(next) > ways(known);
    };
    if (fixed_.contains(id) || layout.dims() == layouts_[id].dims() ||
        !std::ranges::equal(layouts_[id].dims(), layout.dims(), keeps))
      return false;
    layouts_[id] = layout.merged();
    return true;
  }

  // Tells the node's outputs, and perhaps its inputs, of a sharding.
  bool refine(const Node& node, const Sharding& sharding, bool inputs_too) {
    bool changed = false;
    for (size_t i = 0; i < node.outputs.size(); ++i) changed |= refine(node.outputs[i], sharding.outputs[i]);
    for (size_t i = 0; inputs_too && i < node.inputs.size(); ++i)
      changed |= refine(node.inputs[i], sharding.inputs[i]);
    return changed;
  }

  // The sharding that has as many of its operands' splits as go together.
  Sharding sharding_of(const Node& node) const {
    Sharding best = replicated(graph_, node, mesh_);
    int most = 0;
    for (const Signature& signature : node.signatures) {
      Assignment assignment = whole_assignment(signature);
      int taken = 0;
      const auto learn = [&](const KnownLayouts& known) {
        const auto own = assignment_for(signature, known);
        for (size_t factor = 0; own && factor < own->splits.size(); ++factor)
          taken += take(node, signature, *own, factor, assignment) ? 1 : 0;
      };
      // Where they clash, outputs win, and then the earlier input.
      for (const auto side : {&KnownLayouts::outputs, &KnownLayouts::inputs}) {
        const std::vector<TensorId>& tensors = side == &KnownLayouts::outputs ? node.outputs : node.inputs;
        for (size_t i = 0; i < tensors.size(); ++i) {
          KnownLayouts known(node);
          (known.*side)[i] = &layouts_[tensors[i]];
          learn(known);
        }
      }
      if (taken <= most) continue;
      best = shardings_of(signature, mesh_, assignment).front();
      most = taken;
    }
    return best;
  }

 private:
  bool take(const Node& node, const Signature& signature, const Assignment& from, size_t factor,
            Assignment& into) const {
    if (from.splits[factor].is_whole() || !into.splits[factor].is_whole()) return false;
    Assignment more = into;
    const auto is_offset = [&](size_t index) { return signature.factors[index].kind == FactorKind::kOffset; };
    for (size_t index = 0; index < more.splits.size(); ++index) {
      if (index == factor || (is_offset(index) && is_offset(factor))) more.splits[index] = from.splits[index];
    }
    const std::vector<Sharding> found = shardings_of(signature, mesh_, more);
    if (found.empty() || !is_valid(node, mesh_, found.front())) return false;
    into = std::move(more);
    return true;
  }

  const Graph& graph_;
  const Mesh& mesh_;
  std::vector<TensorLayout> layouts_;
  std::set<TensorId> fixed_;
};

}  // namespace

std::vector<Sharding> data_parallel(const Graph& graph, const Mesh& mesh) {
  Splits splits(graph, mesh);
  for (const TensorId id : graph.sources()) {
    const Shape& shape = graph[id].shape;
    if (graph[id].role != Role::kInput || shape.empty() || shape[0] < 2) continue;
    std::vector<Split> dims(shape.begin(), shape.end());
    dims[0] = Split::over(shape[0], mesh.device_axes());
    splits.fix(id, {mesh, std::move(dims)});
  }
  std::vector<Sharding> shardings;
  for (const Node& node : graph.nodes())
    splits.refine(node, shardings.emplace_back(splits.sharding_of(node)), false);
  return shardings;
}

std::vector<Sharding> propagate(const Graph& graph, const Mesh& mesh, const Pins& pins) {
  if (pins.tensors.empty() && pins.uses.empty() && pins.nodes.empty() && pins.detours.empty())
    return data_parallel(graph, mesh);
  Splits splits(graph, mesh);
  for (const auto* layouts : {&pins.tensors, &pins.uses}) {
    for (const auto& [id, layout] : *layouts) splits.fix(id, layout);
  }
  for (const auto& [index, allowed] : pins.nodes) splits.refine(graph.nodes()[index], allowed.front(), true);
  for (const auto& [read, layout] : pins.detours) splits.refine(read.second, layout);

  // Splits go as far forwards as they can before any goes backwards, so that a weight's reaches its products.
  std::vector<Sharding> shardings(graph.nodes().size());
  const auto sweep = [&](const auto& order, bool backwards) {
    bool changed = false;
    for (const int index : order) {
      const Node& node = graph.nodes()[index];
      shardings[index] = pins.nodes.contains(index) ? pins.nodes.at(index).front() : splits.sharding_of(node);
      changed |= splits.refine(node, shardings[index], backwards);
    }
    return changed;
  };
  std::vector<int> order(shardings.size());
  std::iota(order.begin(), order.end(), 0);
  const std::vector<int> reversed(order.rbegin(), order.rend());
  do {
    sweep(order, false);
  } while (sweep(reversed, true));
  return shardings;
}

}  // namespace shardplan
