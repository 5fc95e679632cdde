#include "report/layer_groups.h"

#include <fmt/format.h>

#include <unordered_map>

#include "graph/training/layers.h"

namespace shardplan {
namespace {

// The layer of each op.
class Numbers {
 public:
  explicit Numbers(const Plan& plan) : graph_(plan.graph) {
    if (graph_.is_training_step()) {
      for (const Node& node : graph_.nodes()) note_readers(node);
    } else if (!plan.imported.outputs().empty()) {
      Graph model = plan.imported;
      find_layers(model, model.outputs()[0]);
      for (const Op& op : model.ops()) by_name_[op.name] = op.layer;
    }
  }

  int of(const Op& op) const {
    if (graph_.is_training_step() && op.pass != Pass::kUpdate) return op.layer;
    const auto found = by_name_.find(op.name);
    return found == by_name_.end() ? -1 : found->second;
  }

 private:
  // An update goes with the layer that first reads its parameter, or what is made of that alone.
  void note_readers(const Node& node) {
    const Op& op = graph_.ops()[node.op];
    for (const TensorId id : node.inputs) {
      const TensorId parameter = graph_[id].role == Role::kParameter ? id : graph_[id].parameter;
      if (parameter < 0) continue;
      if (op.pass == Pass::kForward) by_parameter_.try_emplace(parameter, op.layer);
      if (op.pass == Pass::kUpdate && by_parameter_.contains(parameter))
        by_name_.try_emplace(op.name, by_parameter_[parameter]);
    }
  }

  const Graph& graph_;
  std::unordered_map<std::string, int> by_name_;
  std::unordered_map<TensorId, int> by_parameter_;
};

std::vector<Layer> layers_of(const Plan& plan, const Numbers& numbers, std::vector<Entry> entries) {
  std::vector<Layer> layers;
  std::map<int, size_t> places;
  size_t current = 0;
  const Op* previous = nullptr;
  const auto enter = [&](int number) {
    if (number < 0 && (layers.empty() || layers[current].number >= 0)) places.erase(number);
    current = places.try_emplace(number, layers.size()).first->second;
    if (current == layers.size()) layers.push_back({number});
  };
  for (Entry& entry : entries) {
    // The steps that bring a result home stay with the op that made it.
    bool follows = previous != nullptr;
    for (const int index : std::exchange(entry.steps, {})) {
      const BufferId moved = plan.program.instructions[index].inputs[0];
      const Tensor& tensor = plan.graph[plan.program.buffers[moved].tensor];
      follows = follows && tensor.producer >= 0 &&
                &plan.graph.ops()[plan.graph.nodes()[tensor.producer].op] == previous;
      if (!follows) enter(entry.op == nullptr ? -1 : numbers.of(*entry.op));
      layers[current].entries.push_back({.steps = {index}});
    }
    if (entry.op == nullptr) continue;
    previous = entry.op;
    enter(numbers.of(*entry.op));
    layers[current].entries.push_back(std::move(entry));
  }
  return layers;
}

// Joins the runs between layers, of which there may be one after each, and puts them before the last.
std::vector<Layer> with_gaps_joined(std::vector<Layer> layers) {
  std::vector<Layer> joined;
  Layer between;
  for (size_t i = 0; i < layers.size(); ++i) {
    const bool is_last = i + 1 == layers.size();
    if (layers[i].number < 0 && i > 0 && !is_last) {
      std::ranges::move(layers[i].entries, std::back_inserter(between.entries));
      continue;
    }
    joined.push_back(std::move(layers[i]));
  }
  if (!between.entries.empty())
    joined.insert(joined.end() - (joined.back().number < 0 ? 1 : 0), std::move(between));
  return joined;
}

// Equal for layers that differ only in names.
std::string likeness_of(const Program& program, const Layer& layer) {
  std::string text;
  const auto add = [&](const TensorLayout& layout) {
    fmt::format_to(std::back_inserter(text), " {}", layout.hash());
  };
  for (const Entry& entry : layer.entries) {
    text += '\n' + entry.kind;
    for (const ListedTensor& operand : entry.inputs) add(operand.layout);
    add(entry.op != nullptr ? entry.last.layout
                            : program.buffers[program.instructions[entry.steps[0]].outputs[0]].layout);
  }
  return text;
}

}  // namespace

std::array<std::vector<LayerGroup>, 3> layer_groups(const Plan& plan, const Forecast& forecast) {
  const Numbers numbers(plan);
  const std::array<std::vector<int>, 3> passes = by_pass(plan.graph, plan.program);
  std::array<std::vector<LayerGroup>, 3> groups;
  for (size_t pass = 0; pass < passes.size(); ++pass) {
    std::unordered_map<std::string, size_t> places;
    for (Layer& layer :
         with_gaps_joined(layers_of(plan, numbers, entries_of(plan, forecast, passes[pass])))) {
      const size_t next = groups[pass].size();
      const size_t place =
          layer.number < 0 ? next : places.try_emplace(likeness_of(plan.program, layer), next).first->second;
      if (place == next) groups[pass].emplace_back();
      groups[pass][place].push_back(std::move(layer));
    }
  }
  return groups;
}

}  // namespace shardplan
