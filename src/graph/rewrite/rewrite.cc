#include "shardplan/graph/rewrite.h"

#include <algorithm>

#include "graph/primitives/all.h"
#include "graph/rewrite/region.h"

namespace shardplan {
namespace {

class Rewriter {
 public:
  Rewriter(const Graph& graph, const std::vector<bool>& kept)
      : old_(graph), foldable_(graph, kept), needed_(kept), new_ids_(kept.size(), -1) {
    for (const TensorId output : graph.outputs()) needed_[output] = true;
    // What nothing reads was written to be computed all the same.
    for (TensorId id = 0; id < std::ssize(needed_); ++id) {
      if (graph[id].role == Role::kComputed ? foldable_.readers(id) == 0 : graph[id].role != Role::kConstant)
        needed_[id] = true;
    }
  }

  Rewritten run() {
    choose_regions();
    for (const TensorId id : old_.sources()) {
      if (needed_[id]) record(id, graph_.add_source(old_[id]));
    }
    for (const Node& node : old_.nodes()) {
      if (const auto region = regions_.find(node.outputs[0]); region != regions_.end()) {
        add(region->second, node.outputs[0]);
      } else if (is_needed(node)) {
        copy(node);
      }
    }
    for (const TensorId output : old_.outputs()) graph_.add_output(new_ids_[output]);
    graph_.mesh = old_.mesh;
    graph_.pins = old_.pins;
    graph_.origin = old_.origin;
    origins_.resize(graph_.tensors().size(), -1);
    return {std::move(graph_), std::move(origins_)};
  }

 private:
  bool is_needed(const Node& node) const {
    return std::ranges::any_of(node.outputs, [&](TensorId id) { return needed_[id]; });
  }

  // From the last node back, so that a product takes in the views before it rather than after it.
  void choose_regions() {
    for (size_t index = old_.nodes().size(); index-- > 0;) {
      const Node& node = old_.nodes()[index];
      if (!is_needed(node)) continue;
      std::optional<Region> region = region_ending_in(foldable_, node.outputs[0]);
      if (!region) {
        for (const TensorId input : node.inputs) needed_[input] = true;
        continue;
      }
      for (const Region::Input& input : region->inputs) {
        if (input.tensor >= 0) needed_[input.tensor] = true;
      }
      regions_[node.outputs[0]] = *std::move(region);
    }
  }

  void record(TensorId old_id, TensorId new_id) {
    new_ids_[old_id] = new_id;
    origins_.resize(graph_.tensors().size(), -1);
    origins_[new_id] = old_id;
    if (!old_[old_id].internal) graph_.set_name(new_id, old_[old_id].name);
  }

  void enter(int op, const std::string& type) {
    if (std::exchange(op_, op) != op || graph_.current_op().type != type)
      graph_.begin_op(old_.ops()[op].name, type);
  }

  TensorId hoist(TensorId table, const std::vector<Region::Hoisted>& hoisted) {
    for (const auto& [output, axis] : hoisted) {
      if (!tables_.contains(output)) {
        const Node& node = old_.nodes()[old_[output].producer];
        Attributes attributes = node.attributes;
        if (node.primitive == &primitives::kSlice) attributes.set("axis", int64_t{axis});
        const std::vector<TensorId>& made =
            graph_.add_node(node.primitive->name, {table}, std::move(attributes));
        for (size_t i = 0; i < made.size(); ++i) tables_[node.outputs[i]] = made[i];
      }
      table = tables_[output];
    }
    return table;
  }

  void add(const Region& region, TensorId root) {
    const bool is_plain = region.primitive == primitives::kContract.name;
    enter(region.op, is_plain ? old_.ops()[region.op].type : std::string(region.primitive));
    std::vector<TensorId> inputs;
    for (const Region::Input& input : region.inputs) {
      inputs.push_back(
          input.tensor >= 0
              ? hoist(new_ids_[input.tensor], input.hoisted)
              : graph_.add_node("Iota", {},
                                {{"shape", Shape{input.iota}}, {"axis", int64_t{0}}, {"dtype", "int64"}})[0]);
    }
    record(root, graph_.add_node(region.primitive, std::move(inputs), region.equation.attributes())[0]);
  }

  void copy(const Node& node) {
    const Op& op = old_.ops()[node.op];
    enter(node.op, op.type);
    std::vector<TensorId> inputs;
    for (const TensorId input : node.inputs) inputs.push_back(new_ids_[input]);
    const std::vector<TensorId> outputs =
        graph_.add_node(node.primitive->name, std::move(inputs), node.attributes);
    for (size_t i = 0; i < outputs.size(); ++i) record(node.outputs[i], outputs[i]);
    graph_.current_op().strategy = renumbered(op.strategy);
    graph_.current_op().out_strategy = renumbered(op.out_strategy);
  }

  Op::Pins renumbered(const Op::Pins& pins) const {
    Op::Pins found;
    for (const auto& [id, pin] : pins) {
      if (new_ids_[id] >= 0) found.emplace_back(new_ids_[id], pin);
    }
    return found;
  }

  const Graph& old_;
  Foldable foldable_;
  std::vector<bool> needed_;
  std::map<TensorId, Region> regions_;
  // For a cast or slice of gathered rows, the same of their table.
  std::map<TensorId, TensorId> tables_;
  Graph graph_;
  std::vector<TensorId> new_ids_;
  std::vector<TensorId> origins_;
  int op_ = -1;
};

}  // namespace

Rewritten rewrite(const Graph& graph, const std::vector<bool>& kept) { return Rewriter(graph, kept).run(); }

}  // namespace shardplan
