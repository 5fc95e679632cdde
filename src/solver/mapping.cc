#include "solver/mapping.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <span>
#include <tuple>

namespace shardplan::solver {

class Mapping::Builder {
 public:
  Builder(const Mapping& mapping, const Model& old) : mapping_(mapping), old_(old) {}

  Model build() {
    model_.constant = old_.constant;
    model_.room = old_.room;
    model_.times = old_.times;
    for (const int size : mapping_.sizes_) model_.nodes.push_back({std::vector<double>(size)});
    fixed_change_.resize(old_.points() + 1);
    for (int node = 0; node < old_.size(); ++node) {
      if (mapping_.images_[node].node == kFixed) {
        add_fixed(node);
      } else {
        add_follower(node);
      }
    }
    std::partial_sum(fixed_change_.begin(), fixed_change_.end(), fixed_change_.begin());
    std::ranges::transform(model_.room, fixed_change_, model_.room.begin(), std::minus());
    add_edges();
    model_.finish();
    return std::move(model_);
  }

 private:
  // An old edge between two different new nodes.
  struct Part {
    int u;
    int v;
    const Model::Arc* arc;
    int row_list;
    int column_list;
  };

  void add_fixed(int node) {
    const int label = mapping_.images_[node].list;
    model_.constant += old_.nodes[node].costs[label];
    for (const Model::Hold& hold : old_.nodes[node].holds) {
      fixed_change_[hold.begin] += hold.bytes[label];
      fixed_change_[hold.end] -= hold.bytes[label];
    }
    for (const Model::Arc& arc : old_.nodes[node].arcs) {
      const Image other = mapping_.images_[arc.to];
      if (other.node != kFixed) {
        add_costs(other, arc.row(label));
      } else if (arc.side == 0) {
        model_.constant += arc.row(label)[other.list];
      }
    }
  }

  void add_follower(int node) {
    const Image image = mapping_.images_[node];
    const std::vector<int>& labels = mapping_.lists_[image.list];
    Model::Node& target = model_.nodes[image.node];
    add_costs(image, old_.nodes[node].costs.data());
    for (const Model::Hold& hold : old_.nodes[node].holds) {
      std::vector<int64_t> bytes(labels.size());
      std::ranges::transform(labels, bytes.begin(), [&](int label) { return hold.bytes[label]; });
      target.holds.push_back({hold.begin, hold.end, std::move(bytes)});
    }
    for (const Model::Arc& arc : old_.nodes[node].arcs) {
      const Image other = mapping_.images_[arc.to];
      if (other.node > image.node) {
        parts_.push_back({image.node, other.node, &arc, image.list, other.list});
      } else if (other.node == image.node && arc.side == 0) {
        const std::vector<int>& theirs = mapping_.lists_[other.list];
        for (size_t i = 0; i < labels.size(); ++i) target.costs[i] += arc.row(labels[i])[theirs[i]];
      }
    }
  }

  void add_costs(Image image, const double* costs) {
    const std::vector<int>& labels = mapping_.lists_[image.list];
    for (size_t i = 0; i < labels.size(); ++i) model_.nodes[image.node].costs[i] += costs[labels[i]];
  }

  void add_edges() {
    const auto ends = [](const Part& part) { return std::pair(part.u, part.v); };
    std::ranges::stable_sort(parts_, {}, ends);
    for (auto first = parts_.begin(); first != parts_.end();) {
      const auto last = std::find_if(first, parts_.end(), [&](auto& p) { return ends(p) != ends(*first); });
      if (last - first == 1 && is_unchanged(*first)) {
        model_.link(first->u, first->v, first->arc->table, first->arc->side);
      } else {
        model_.add_edge(first->u, first->v, sum_of({first, last}));
      }
      first = last;
    }
  }

  bool is_unchanged(const Part& part) const {
    const auto is_whole = [&](int list, int side) {
      const std::vector<int>& labels = mapping_.lists_[list];
      return labels.size() == part.arc->table->sides[side].alone.size() &&
             std::ranges::adjacent_find(labels, std::greater_equal()) == labels.end();
    };
    return is_whole(part.row_list, part.arc->side) && is_whole(part.column_list, 1 - part.arc->side);
  }

  const std::shared_ptr<const Table>& sum_of(std::span<const Part> parts) {
    Recipe recipe;
    for (const Part& part : parts) recipe.emplace_back(&part.arc->near(), part.row_list, part.column_list);
    std::shared_ptr<const Table>& table = tables_[recipe];
    if (table) return table;
    const int rows = mapping_.sizes_[parts[0].u];
    const int columns = mapping_.sizes_[parts[0].v];
    std::vector<double> costs(static_cast<size_t>(rows) * columns);
    for (const Part& part : parts) {
      double* cost = costs.data();
      for (const int label : mapping_.lists_[part.row_list]) {
        const double* row = part.arc->row(label);
        for (const int column : mapping_.lists_[part.column_list]) *cost++ += row[column];
      }
    }
    // Equal layers often reach equal tables by different recipes.
    std::shared_ptr<const Table>& equal = tables_by_costs_[{rows, costs}];
    if (!equal) equal = std::make_shared<Table>(std::move(costs), rows, columns);
    return table = equal;
  }

  using Recipe = std::vector<std::tuple<const Table::Side*, int, int>>;

  const Mapping& mapping_;
  const Model& old_;
  Model model_;
  std::vector<int64_t> fixed_change_;
  std::vector<Part> parts_;
  std::map<Recipe, std::shared_ptr<const Table>> tables_;
  std::map<std::pair<int, std::vector<double>>, std::shared_ptr<const Table>> tables_by_costs_;
};

int Mapping::add_node(int labels) {
  if (labels == 1) return kFixed;
  sizes_.push_back(labels);
  return sizes_.size() - 1;
}

void Mapping::follow(int old, int node, const std::vector<int>& labels) {
  if (node == kFixed) return fix(old, labels[0]);
  const auto [entry, is_new] = list_index_.try_emplace(labels, lists_.size());
  if (is_new) lists_.push_back(labels);
  images_[old] = {node, entry->second};
}

Model Mapping::apply(const Model& model) const { return Builder(*this, model).build(); }

int64_t Mapping::copied_entries(const Model& model) const {
  std::set<std::tuple<const double*, int, int>> seen;
  int64_t entries = 0;
  for (int node = 0; node < model.size(); ++node) {
    for (const Model::Arc& arc : model.nodes[node].arcs) {
      const Image u = images_[node];
      const Image v = images_[arc.to];
      if (u.node == kFixed || v.node <= u.node || !seen.emplace(arc.by_row, u.list, v.list).second) continue;
      entries += int64_t{sizes_[u.node]} * sizes_[v.node];
    }
  }
  return entries;
}

Labels Mapping::lift(const Labels& labels) const {
  Labels lifted;
  lifted.reserve(images_.size());
  for (const auto [node, list] : images_)
    lifted.push_back(node == kFixed ? list : lists_[list][labels[node]]);
  return lifted;
}

}  // namespace shardplan::solver
