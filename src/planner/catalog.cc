#include "planner/catalog.h"

#include <algorithm>
#include <unordered_set>

#include "common/interruption.h"
#include "planner/enumerate.h"

namespace shardplan {
namespace {

template <class List>
void append(std::vector<int64_t>& key, const List& list) {
  key.push_back(std::ssize(list));
  key.insert(key.end(), list.begin(), list.end());
}

std::vector<std::optional<Merge>> passable(const Signature& signature,
                                           const std::vector<std::optional<Merge>>& pending) {
  std::vector<std::optional<Merge>> merges(signature.linear_groups.size());
  for (size_t group = 0; group < merges.size(); ++group) {
    for (const int input : signature.linear_groups[group]) {
      if (pending[input] && (signature.passes_any_merge || pending[input] == signature.merge))
        merges[group] = pending[input];
    }
  }
  return merges;
}

}  // namespace

Catalog::Catalog(const Graph& graph, const Factorings& factorings, Mesh mesh, const Cluster& cluster,
                 std::optional<Target> target)
    : graph_(&graph), factorings_(&factorings), mesh_(std::move(mesh)), cluster_(cluster), target_(target) {}

RedistributeOptions Catalog::options_for(int64_t element_bytes) const {
  return {.portable = target_.has_value(), .element_bytes = element_bytes, .cluster = &cluster_};
}

LayoutId Catalog::id_of(const TensorLayout& layout) {
  const auto [entry, is_new] = ids_.try_emplace(layout, layouts_.size());
  if (is_new) layouts_.push_back(&entry->first);
  return entry->second;
}

const Port* Catalog::port(const std::vector<LayoutId>& layouts) {
  const auto [entry, is_new] = ports_.try_emplace(layouts);
  Port& made = entry->second;
  if (!is_new) return &made;
  made.layouts = layouts;
  for (const LayoutId id : layouts) made.tiles.push_back(layout(id).tile_size());
  std::vector<LayoutId> sorted = layouts;
  std::ranges::sort(sorted);
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  for (const LayoutId id : layouts)
    made.place.push_back(std::ranges::lower_bound(sorted, id) - sorted.begin());
  made.distinct = port(sorted);
  return &made;
}

const Port* Catalog::plain_port(const Shape& shape) {
  const Port*& known = plain_ports_[shape];
  if (known != nullptr) return known;
  Signature signature;
  signature.add_output(signature.add_factors(shape), {});
  Freedom freedom{whole_assignment(signature), mesh_.device_axes()};
  for (const int64_t extent : shape)
    freedom.pieces.push_back(extent > 1 ? Arrangement{extent} : Arrangement());
  std::vector<LayoutId> layouts;
  for (const Sharding& sharding : enumerate(signature, mesh_, freedom))
    layouts.push_back(id_of(sharding.outputs[0]));
  return known = port(layouts)->distinct;
}

bool Catalog::can_express(LayoutId id) {
  const auto [entry, is_new] = expressible_.try_emplace(id);
  if (is_new) entry->second = !why_inexpressible(layout(id), *target_);
  return entry->second;
}

const Port* Catalog::expressible(const Port* all) {
  if (!target_) return all;
  std::vector<LayoutId> kept = all->layouts;
  std::erase_if(kept, [&](LayoutId id) { return !can_express(id); });
  return port(kept);
}

// Every framework splits a product's sum, whether or not it has a name for the addends on their way.
bool Catalog::can_run(const std::vector<LayoutId>& operands) {
  return !target_ || std::ranges::all_of(operands, [&](LayoutId id) {
    return can_express(id) || can_express(id_of(layout(id).merged()));
  });
}

// Nodes with equal keys cost the same in the same layouts.
Catalog::Key Catalog::key_of(const Node& node) const {
  Key key;
  append(key, node.primitive->name);
  for (const auto& [name, value] : node.attributes.all()) {
    // Element-wise functions differ only in their signatures.
    if (name == "function") continue;
    append(key, name);
    const auto* text = std::get_if<std::string>(&value);
    text != nullptr ? append(key, *text) : append(key, node.attributes.integers(name));
  }
  for (const auto* tensors : {&node.inputs, &node.outputs}) {
    for (const TensorId id : *tensors) {
      append(key, graph()[id].shape);
      key.insert(key.end(), {static_cast<int64_t>(graph()[id].dtype()), graph()[id].element.bytes()});
    }
  }
  return key;
}

std::vector<LayoutId> Catalog::ids_of(const Sharding& sharding) {
  std::vector<LayoutId> ids;
  ids.reserve(sharding.inputs.size() + sharding.outputs.size());
  for (const TensorLayout& input : sharding.inputs) ids.push_back(id_of(input));
  for (const TensorLayout& output : sharding.outputs) ids.push_back(id_of(output));
  return ids;
}

Candidates Catalog::collect(const Node& node, std::vector<Sharding> shardings) {
  Candidates kept;
  std::unordered_set<std::vector<LayoutId>, HashKey> seen;
  std::vector<std::vector<LayoutId>> by_operand(node.inputs.size() + node.outputs.size());
  for (Sharding& sharding : shardings) {
    const auto [ids, is_new] = seen.insert(ids_of(sharding));
    if (!is_new || !can_run(*ids)) continue;
    const Cost cost = cost_of({graph(), node}, sharding, cluster_);
    if (target_ && cost.collective == StepKind::kExchange) continue;
    for (size_t operand = 0; operand < by_operand.size(); ++operand)
      by_operand[operand].push_back((*ids)[operand]);
    kept.seconds.push_back(cost.seconds);
    kept.shardings.push_back(std::move(sharding));
  }
  for (size_t operand = 0; operand < by_operand.size(); ++operand) {
    (operand < node.inputs.size() ? kept.inputs : kept.outputs).push_back(port(by_operand[operand]));
  }
  return kept;
}

const Candidates* Catalog::candidates(const Node& node, const std::vector<std::optional<Merge>>& pending) {
  check_interruption();
  Key key = key_of(node);
  std::vector<Freedom> freedoms;
  for (const Signature& signature : node.signatures) {
    const Freedom& freedom = freedoms.emplace_back(
        Freedom{{}, mesh_.device_axes(), factorings_->of(node, signature), passable(signature, pending)});
    for (const Arrangement& pieces : freedom.pieces) append(key, pieces.entries());
    for (size_t group = 0; group < freedom.passable.size(); ++group) {
      if (!freedom.passable[group]) continue;
      key.push_back(-1 - static_cast<int64_t>(*freedom.passable[group]));
      append(key, signature.linear_groups[group]);
    }
  }
  const auto [entry, is_new] = enumerated_.try_emplace(std::move(key));
  if (is_new) {
    std::vector<Sharding> all;
    for (size_t index = 0; index < freedoms.size(); ++index) {
      freedoms[index].start = whole_assignment(node.signatures[index]);
      std::ranges::move(enumerate(node.signatures[index], mesh_, std::move(freedoms[index])),
                        std::back_inserter(all));
    }
    entry->second = collect(node, std::move(all));
  }
  return &entry->second;
}

const Candidates* Catalog::with(const Node& node, const Candidates* base, const std::vector<Sharding>& more) {
  if (more.empty()) return base;
  Key key = key_of(node);
  for (const Sharding& sharding : more) append(key, ids_of(sharding));
  const auto [entry, is_new] = extended_.try_emplace({base, std::move(key)});
  if (is_new) {
    std::vector<Sharding> all = base != nullptr ? base->shardings : std::vector<Sharding>();
    all.insert(all.end(), more.begin(), more.end());
    entry->second = collect(node, std::move(all));
  }
  return &entry->second;
}

std::vector<double> Catalog::prices(const Port* from, const Port* to, int64_t element_bytes) {
  check_interruption();
  const auto layouts_of = [&](const Port* side) {
    std::vector<const TensorLayout*> layouts;
    layouts.reserve(side->distinct->layouts.size());
    for (const LayoutId id : side->distinct->layouts) layouts.push_back(layouts_[id]);
    return layouts;
  };
  if (from->layouts.empty()) return {};
  const std::pair key(layout(from->layouts[0]).shape(), element_bytes);
  Pricer& pricer = pricers_.try_emplace(key, options_for(element_bytes), mesh_).first->second;
  return pricer.table(layouts_of(from), layouts_of(to));
}

const Redistribution& Catalog::route(LayoutId from, LayoutId to, TensorId tensor, int64_t together) {
  check_interruption();
  const int64_t element_bytes = graph()[tensor].element.bytes();
  const auto [entry, is_new] = routes_.try_emplace({from, to, element_bytes, together});
  Redistribution& found = entry->second;
  if (!is_new) return found;
  found = redistribute(layout(from), layout(to), options_for(together * element_bytes));
  if (together == 1) return found;
  found.seconds /= static_cast<double>(together);
  for (Step& step : found.steps) step = make_step(step.kind, step.from, step.to, options_for(element_bytes));
  return found;
}

}  // namespace shardplan
