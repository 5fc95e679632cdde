#include "shardplan/graph/rewrite.h"

#include <algorithm>

#include "graph/copier.h"
#include "graph/primitives/all.h"
#include "graph/rewrite/region.h"

namespace shardplan {
namespace {

class Rewriter {
 public:
  Rewriter(const Graph& graph, const std::vector<bool>& kept)
      : old_(graph), foldable_(graph, kept), needed_(kept), copier_(graph) {
    for (const TensorId output : graph.outputs()) needed_[output] = true;
    // What nothing reads was written to be computed all the same.
    for (TensorId id = 0; id < std::ssize(needed_); ++id) {
      if (graph[id].role == Role::kComputed ? foldable_.readers(id) == 0 : graph[id].role != Role::kConstant)
        needed_[id] = true;
    }
  }

  Rewritten run() {
    choose_regions();
    copier_.copy_sources(needed_);
    for (const Node& node : old_.nodes()) {
      if (const auto region = regions_.find(node.outputs[0]); region != regions_.end()) {
        add(region->second, node.outputs[0]);
      } else if (is_needed(node)) {
        copier_.copy(node);
      }
    }
    return copier_.finish(old_.outputs());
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
      std::optional<ProductRegion> region = region_ending_in(foldable_, node.outputs[0]);
      if (!region) {
        for (const TensorId input : node.inputs) needed_[input] = true;
        continue;
      }
      for (const ProductRegion::Input& input : region->inputs) {
        if (input.tensor >= 0) needed_[input.tensor] = true;
      }
      regions_[node.outputs[0]] = *std::move(region);
    }
  }

  TensorId hoist(TensorId table, const std::vector<ProductRegion::Hoisted>& hoisted) {
    for (const auto& [output, axis] : hoisted) {
      if (!tables_.contains(output)) {
        const Node& node = old_.nodes()[old_[output].producer];
        Attributes attributes = node.attributes;
        if (node.primitive == &primitives::kSlice) attributes.set("axis", int64_t{axis});
        const std::vector<TensorId>& made =
            copier_.graph().add_node(node.primitive->name, {table}, std::move(attributes));
        for (size_t i = 0; i < made.size(); ++i) tables_[node.outputs[i]] = made[i];
      }
      table = tables_[output];
    }
    return table;
  }

  void add(const ProductRegion& region, TensorId root) {
    const bool is_plain = region.primitive == primitives::kContract.name;
    const Op& op = old_.ops()[region.op];
    copier_.enter(region.op, is_plain ? op.type : std::string(region.primitive), op.pass);
    std::vector<TensorId> inputs;
    inputs.reserve(region.inputs.size());
    for (const ProductRegion::Input& input : region.inputs) {
      inputs.push_back(
          input.tensor >= 0
              ? hoist(copier_[input.tensor], input.hoisted)
              : copier_.graph().add_node(
                    "Iota", {}, {{"shape", Shape{input.iota}}, {"axis", int64_t{0}}, {"dtype", "int64"}})[0]);
    }
    copier_.adopt(
        copier_.graph().add_node(region.primitive, std::move(inputs), region.equation.attributes())[0], root);
  }

  const Graph& old_;
  Foldable foldable_;
  std::vector<bool> needed_;
  std::map<TensorId, ProductRegion> regions_;
  // For a cast or slice of gathered rows, the same of their table.
  std::map<TensorId, TensorId> tables_;
  Copier copier_;
};

}  // namespace

Rewritten rewrite(const Graph& graph, const std::vector<bool>& kept) { return Rewriter(graph, kept).run(); }

}  // namespace shardplan
