#include "planner/candidates.h"

#include <algorithm>
#include <deque>

#include "planner/enumerate.h"
#include "planner/recipes.h"

namespace shardplan {
namespace {

// Beyond so many for one node, pinned layouts stop spreading through it.
constexpr size_t kMostDerived = 64;

std::optional<Merge> pending_in(const Catalog& catalog, const Port* port) {
  for (const LayoutId id : port->distinct->layouts) {
    if (!catalog.layout(id).pending().empty()) return catalog.layout(id).merge();
  }
  return std::nullopt;
}

std::vector<DeviceAxis> unused_axes(const TensorLayout& layout) {
  const std::vector<DeviceAxis> used = layout.used_axes();
  const Shape counts = layout.device_matrix().entries(), strides = row_major_strides(counts);
  std::vector<DeviceAxis> axes;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (std::ranges::count(used, strides[i], &DeviceAxis::stride) == 0)
      axes.push_back({strides[i], counts[i]});
  }
  return axes;
}

// The shardings in which one operand has this layout. Its spare axes may split the factors that it lacks.
std::vector<Sharding> around(const Catalog& catalog, const Node& node, size_t operand,
                             const TensorLayout& layout) {
  KnownLayouts known(node);
  const bool is_input = operand < node.inputs.size();
  const size_t index = is_input ? operand : operand - node.inputs.size();
  (is_input ? known.inputs : known.outputs)[index] = &layout;
  std::vector<Sharding> found;
  for (const Signature& signature : node.signatures) {
    const auto start = assignment_for(signature, known);
    if (!start) continue;
    Freedom freedom{*start, unused_axes(layout), catalog.factorings().of(node, signature)};
    for (const std::vector<int>& dim : (is_input ? signature.inputs : signature.outputs)[index]) {
      for (const int factor : dim) freedom.pieces[factor] = {};
    }
    for (Sharding& sharding : enumerate(signature, catalog.mesh(), std::move(freedom))) {
      if ((is_input ? sharding.inputs : sharding.outputs)[index] == layout &&
          is_valid(node, catalog.mesh(), sharding)) {
        found.push_back(std::move(sharding));
      }
    }
  }
  return found;
}

// Pins can name layouts that no enumeration has, such as odd block sizes. This follows them through the
// graph.
class Spreader {
 public:
  Spreader(Catalog& catalog, const Pins& pins, const std::vector<const Candidates*>& base)
      : catalog_(catalog),
        graph_(catalog.graph()),
        pins_(pins),
        base_(base),
        derived_(base.size()),
        uses_(graph_.tensors().size()) {}

  std::vector<std::vector<Sharding>> run() {
    for (int index = 0; index < std::ssize(base_); ++index) {
      const Node& node = graph_.nodes()[index];
      size_t operand = 0;
      for (const auto* tensors : {&node.inputs, &node.outputs}) {
        for (const TensorId id : *tensors) uses_[id].emplace_back(index, operand++);
      }
      if (pins_.nodes.contains(index)) {
        for (const Sharding& sharding : pins_.nodes.at(index)) offer(node, sharding);
      } else {
        match_all_pins(index);
      }
    }
    for (const auto* layouts : {&pins_.tensors, &pins_.uses}) {
      for (const auto& [id, layout] : *layouts) offer(id, layout);
    }
    for (const auto& [read, layout] : pins_.detours) offer(read.second, layout);
    for (; !open_.empty(); open_.pop_front()) {
      const auto [tensor, layout] = open_.front();
      for (const auto& [index, operand] : uses_[tensor]) take(index, operand, layout);
    }
    return std::move(derived_);
  }

 private:
  void offer(TensorId tensor, const TensorLayout& layout) {
    const std::pair entry(tensor, catalog_.id_of(layout));
    if (seen_.insert(entry).second) open_.push_back(entry);
    if (!layout.pending().empty()) offer(tensor, layout.merged());
  }

  void offer(const Node& node, const Sharding& sharding) {
    for (size_t i = 0; i < node.inputs.size(); ++i) offer(node.inputs[i], sharding.inputs[i]);
    for (size_t i = 0; i < node.outputs.size(); ++i) offer(node.outputs[i], sharding.outputs[i]);
  }

  void add(int index, std::vector<Sharding> shardings) {
    for (Sharding& sharding : shardings) {
      if (std::ranges::count(base_[index]->shardings, sharding) +
              std::ranges::count(derived_[index], sharding) >
          0)
        continue;
      offer(graph_.nodes()[index], sharding);
      derived_[index].push_back(std::move(sharding));
    }
  }

  // Two pinned operands may fit each other and nothing else.
  void match_all_pins(int index) {
    const Node& node = graph_.nodes()[index];
    KnownLayouts known(node);
    int count = 0;
    const auto pin_of = [&](TensorId id) -> const TensorLayout* {
      const auto found = pins_.tensors.find(id);
      if (found == pins_.tensors.end()) return nullptr;
      ++count;
      return &found->second;
    };
    std::ranges::transform(node.inputs, known.inputs.begin(), pin_of);
    if (count > 1) add(index, match(node, catalog_.mesh(), known));
    std::ranges::transform(node.outputs, known.outputs.begin(), pin_of);
    if (count > 1) add(index, match(node, catalog_.mesh(), known));
  }

  void take(int index, size_t operand, LayoutId layout) {
    const Port* port = base_[index]->port(operand);
    if (pins_.nodes.contains(index) || derived_[index].size() >= kMostDerived ||
        std::ranges::binary_search(port->distinct->layouts, layout)) {
      return;
    }
    add(index, around(catalog_, graph_.nodes()[index], operand, catalog_.layout(layout)));
  }

  Catalog& catalog_;
  const Graph& graph_;
  const Pins& pins_;
  const std::vector<const Candidates*>& base_;
  std::vector<std::vector<Sharding>> derived_;
  std::vector<std::vector<std::pair<int, size_t>>> uses_;  // Nodes and operands, by tensor.
  std::set<std::pair<TensorId, LayoutId>> seen_;
  std::deque<std::pair<TensorId, LayoutId>> open_;
};

// A node computes with the pinned copy of a parameter as it is, if it can.
class UsePins {
 public:
  UsePins(Catalog& catalog, const Pins& pins) : catalog_(catalog), pins_(pins) {}

  const Candidates* narrow(const Node& node, const Candidates* all) {
    if (catalog_.graph().pass_of(node) == Pass::kUpdate) return all;
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const auto pin = pins_.uses.find(node.inputs[input]);
      if (pin == pins_.uses.end()) continue;
      const Candidates*& known = narrowed_[{all, input, catalog_.id_of(pin->second)}];
      if (known == nullptr) {
        std::vector<Sharding> kept;
        std::ranges::copy_if(all->shardings, std::back_inserter(kept),
                             [&](const Sharding& sharding) { return sharding.inputs[input] == pin->second; });
        known = kept.empty() ? all : catalog_.with(node, nullptr, kept);
      }
      all = known;
    }
    return all;
  }

 private:
  Catalog& catalog_;
  const Pins& pins_;
  std::map<std::tuple<const Candidates*, size_t, LayoutId>, const Candidates*> narrowed_;
};

// Null if the node is free, or must be after all.
const Candidates* pinned_candidates(Catalog& catalog, Pins& pins, int index) {
  const auto pinned = pins.nodes.find(index);
  if (pinned == pins.nodes.end()) return nullptr;
  const Node& node = catalog.graph().nodes()[index];
  const Candidates* allowed = catalog.with(node, nullptr, pinned->second);
  if (!allowed->shardings.empty()) return allowed;
  const Sharding& wanted = pinned->second.front();
  for (size_t i = 0; i < node.inputs.size(); ++i)
    pins.detours.try_emplace({index, node.inputs[i]}, wanted.inputs[i]);
  for (size_t i = 0; i < node.outputs.size(); ++i)
    pins.tensors.try_emplace(node.outputs[i], wanted.outputs[i]);
  pins.nodes.erase(pinned);
  return nullptr;
}

}  // namespace

std::vector<const Candidates*> choose_candidates(Catalog& catalog, Pins& pins,
                                                 const std::vector<Sharding>& extra) {
  const Graph& graph = catalog.graph();
  std::vector<std::optional<Merge>> pending(graph.tensors().size());
  std::vector<const Candidates*> chosen;
  for (const Node& node : graph.nodes()) {
    std::vector<std::optional<Merge>> on_inputs;
    for (const TensorId id : node.inputs) {
      const auto pin = pins.tensors.find(id);
      on_inputs.push_back(pin == pins.tensors.end()       ? pending[id]
                          : pin->second.pending().empty() ? std::nullopt
                                                          : std::optional(pin->second.merge()));
    }
    const Candidates* own = pinned_candidates(catalog, pins, static_cast<int>(chosen.size()));
    chosen.push_back(own != nullptr ? own : catalog.candidates(node, on_inputs));
    for (size_t i = 0; i < node.outputs.size(); ++i)
      pending[node.outputs[i]] = pending_in(catalog, chosen.back()->outputs[i]);
  }

  std::vector<std::vector<Sharding>> derived = Spreader(catalog, pins, chosen).run();
  UsePins uses(catalog, pins);
  for (int index = 0; index < std::ssize(chosen); ++index) {
    if (pins.nodes.contains(index)) continue;
    if (!extra.empty()) derived[index].push_back(extra[index]);
    const Node& node = graph.nodes()[index];
    chosen[index] = uses.narrow(node, catalog.with(node, chosen[index], derived[index]));
    if (pins.recipe) chosen[index] = pins.recipe->narrow(index, chosen[index]);
  }
  return chosen;
}

}  // namespace shardplan
