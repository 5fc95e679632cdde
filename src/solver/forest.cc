#include "solver/forest.h"

#include <algorithm>
#include <utility>

#include "solver/disjoint_sets.h"
#include "solver/min_plus.h"

namespace shardplan::solver {
namespace {

std::vector<bool> draw_forest(const Model& model, Random& random) {
  std::vector<bool> inside(model.size());
  DisjointSets trees(model.size());
  std::vector<int> touched_by(model.size(), -1);
  for (const int node : random.permutation(model.size())) {
    const std::vector<Model::Arc>& arcs = model.nodes[node].arcs;
    const auto closes_cycle = [&](const Model::Arc& arc) {
      return inside[arc.to] && std::exchange(touched_by[trees.root_of(arc.to)], node) == node;
    };
    if (std::ranges::any_of(arcs, closes_cycle)) continue;
    inside[node] = true;
    for (const Model::Arc& arc : arcs) {
      if (inside[arc.to]) trees.attach(trees.root_of(arc.to), node);
    }
  }
  return inside;
}

struct Member {
  int node;
  const Model::Arc* up;  // To its parent, or null for a root.
};

// Parents come before their children.
std::vector<Member> top_down(const Model& model, std::vector<bool> unvisited) {
  std::vector<Member> order;
  for (int root = 0; root < model.size(); ++root) {
    if (!unvisited[root]) continue;
    unvisited[root] = false;
    order.push_back({root, nullptr});
    for (size_t next = order.size() - 1; next < order.size(); ++next) {
      for (const Model::Arc& arc : model.nodes[order[next].node].arcs) {
        if (!unvisited[arc.to]) continue;
        unvisited[arc.to] = false;
        order.push_back({arc.to, &model.nodes[arc.to].arcs[arc.twin]});
      }
    }
  }
  return order;
}

void add_to(std::span<double> costs, const double* more) {
  std::transform(costs.begin(), costs.end(), more, costs.begin(), std::plus());
}

}  // namespace

Labels improve_forest(const Model& model, Labels labels, const Prices& prices, double jitter, Random& random,
                      Work& work) {
  const std::vector<bool> inside = draw_forest(model, random);
  const std::vector<Member> order = top_down(model, inside);

  // By label, the least cost of each node with all below it.
  std::vector<double> storage(model.label_count);
  std::vector<std::span<double>> below(model.size());
  const int stretch = 1 + random.below(1 + model.size() / 4);
  double* unused = storage.data();
  double factor = 1;
  for (int node = 0; node < model.size(); ++node) {
    if (node % stretch == 0) factor = 1 + random.between(-jitter, jitter);
    if (!inside[node]) continue;
    below[node] = {unused, model.nodes[node].costs.size()};
    unused += below[node].size();
    prices.charge(model.nodes[node], below[node], factor);
    for (const Model::Arc& arc : model.nodes[node].arcs) {
      if (!inside[arc.to]) add_to(below[node], arc.column(labels[arc.to]));
    }
  }

  std::vector<int> usable;
  std::vector<double> scratch;
  for (size_t index = order.size(); index-- > 0;) {
    const auto [node, up] = order[index];
    if (up == nullptr) continue;
    usable.clear();
    for (int label = 0; label < below[node].size(); ++label) {
      if (below[node][label] < kInfinite) usable.push_back(label);
    }
    if (usable.empty()) continue;  // Its neighbours outside leave it nothing, so it stays.
    scratch.resize(below[up->to].size());
    min_plus(up->by_row, usable, below[node].data(), scratch);
    add_to(below[up->to], scratch.data());
    work += usable.size() * scratch.size();
  }

  for (const auto [node, up] : order) {
    const std::span<double> costs = below[node];
    if (up != nullptr) add_to(costs, up->column(labels[up->to]));
    const auto best = std::ranges::min_element(costs);
    if (*best < costs[labels[node]]) labels[node] = best - costs.begin();
  }
  work += 2000 + 500 * model.size() + 100 * model.arc_count + 15 * model.label_count + 30 * model.hold_count;
  return labels;
}

}  // namespace shardplan::solver
