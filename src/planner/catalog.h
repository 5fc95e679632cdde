#pragma once

#include <unordered_map>

#include "planner/factorings.h"
#include "redistribute/pricer.h"
#include "shardplan/export/target.h"
#include "shardplan/program/forecast.h"

namespace shardplan {

using LayoutId = int;

// The layout that a tensor has under each choice of one node of the cost graph.
struct Port {
  std::vector<LayoutId> layouts;
  std::vector<int64_t> tiles;  // Their sizes on the fullest device, in elements.
                               // The same without repeats, and where each choice is in that list.
  const Port* distinct = nullptr;
  std::vector<int> place;
};

// The ways to run a node.
struct Candidates {
  std::vector<Sharding> shardings;
  std::vector<double> seconds;
  std::vector<const Port*> inputs;
  std::vector<const Port*> outputs;

  const Port* port(size_t operand) const {
    return operand < inputs.size() ? inputs[operand] : outputs[operand - inputs.size()];
  }
};

// Of a Node, a Signature or a Sharding: an input or, after those, an output.
template <class Sides>
const auto& operand_of(const Sides& sides, size_t index) {
  return index < sides.inputs.size() ? sides.inputs[index] : sides.outputs[index - sides.inputs.size()];
}

// Layouts, candidates and prices on one mesh. Each is made once, so equal layers share them all. With a
// target, the candidates are those that it can express.
class Catalog {
 public:
  Catalog(const Graph& graph, const Factorings& factorings, Mesh mesh, const Cluster& cluster,
          std::optional<Target> target);

  // What has been made so far serves another graph as well.
  void turn_to(const Graph& graph, const Factorings& factorings) {
    graph_ = &graph;
    factorings_ = &factorings;
  }

  const Graph& graph() const { return *graph_; }
  const Factorings& factorings() const { return *factorings_; }
  const Mesh& mesh() const { return mesh_; }
  const Cluster& cluster() const { return cluster_; }
  std::optional<Target> target() const { return target_; }

  LayoutId id_of(const TensorLayout& layout);
  const TensorLayout& layout(LayoutId id) const { return *layouts_[id]; }
  const Port* port(const std::vector<LayoutId>& layouts);
  // Each dimension split plainly, in every way.
  const Port* plain_port(const Shape& shape);
  // Those of its layouts that the target can express.
  const Port* expressible(const Port* all);

  // All that the node's signatures allow, where these reductions may be pending on its inputs.
  const Candidates* candidates(const Node& node, const std::vector<std::optional<Merge>>& pending);
  // Those of `base`, if any, and these.
  const Candidates* with(const Node& node, const Candidates* base, const std::vector<Sharding>& more);

  // Seconds from each distinct layout of one port to each of the other's, row by row.
  std::vector<double> prices(const Port* from, const Port* to, int64_t element_bytes);
  // The steps that are fastest when so many such tensors take them together, and one's share of that time.
  const Redistribution& route(LayoutId from, LayoutId to, TensorId tensor, int64_t together);

 private:
  using Key = std::vector<int64_t>;
  struct HashKey {
    template <class Number>
    size_t operator()(const std::vector<Number>& key) const {
      return std::hash<std::string_view>()(
          {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(Number)});
    }
  };

  RedistributeOptions options_for(int64_t element_bytes) const;
  bool can_express(LayoutId id);
  bool can_run(const std::vector<LayoutId>& operands);
  Key key_of(const Node& node) const;
  std::vector<LayoutId> ids_of(const Sharding& sharding);
  Candidates collect(const Node& node, std::vector<Sharding> shardings);

  const Graph* graph_;
  const Factorings* factorings_;
  Mesh mesh_;
  const Cluster& cluster_;
  std::optional<Target> target_;
  std::unordered_map<LayoutId, bool> expressible_;
  std::unordered_map<TensorLayout, LayoutId> ids_;
  std::vector<const TensorLayout*> layouts_;
  std::unordered_map<std::vector<LayoutId>, Port, HashKey> ports_;
  std::map<Shape, const Port*> plain_ports_;
  std::unordered_map<Key, Candidates, HashKey> enumerated_;
  std::map<std::pair<const Candidates*, Key>, Candidates> extended_;
  std::map<std::pair<Shape, int64_t>, Pricer> pricers_;  // By shape and element size.
  std::map<std::tuple<LayoutId, LayoutId, int64_t, int64_t>, Redistribution> routes_;
};

}  // namespace shardplan
