#include "solver/reduce.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "solver/disjoint_sets.h"

namespace shardplan::solver {
namespace {

// Another round is worth its time while the last one left less than this share of the labels.
constexpr double kWorthRepeating = 0.97;
// Dropping labels can end the sharing of tables, and is skipped if the copies would be larger than this.
constexpr int64_t kMostCopiedEntries = 16'000'000;
constexpr Work kMostDominanceWork = 3'000'000'000;

// The labels of finite cost. If there is none, any one keeps the model infinite.
std::vector<int> usable_labels(const Model::Node& node) {
  std::vector<int> labels;
  for (int label = 0; label < node.size(); ++label) {
    if (node.costs[label] < kInfinite) labels.push_back(label);
  }
  if (labels.empty()) labels.push_back(0);
  return labels;
}

// Finds which labels of one node make others needless.
class Dominance {
 public:
  Dominance(const Model::Node& node, Work& work) : node_(node), work_(work), margins_(node.arcs.size()) {}

  std::vector<int> undominated() {
    // Only a label that comes earlier in this order is tried against a later one.
    std::vector<std::pair<double, int64_t>> rank(node_.size());
    std::vector<int> labels = usable_labels(node_);
    for (const int label : labels) {
      rank[label].first = node_.costs[label];
      for (const Model::Hold& hold : node_.holds) rank[label].second += hold.bytes[label];
    }
    std::ranges::stable_sort(labels, {}, [&](int label) { return rank[label]; });
    std::vector<int> kept;
    for (const int label : labels) {
      find_best_replies(label);
      if (std::ranges::none_of(kept, [&](int rival) { return beats(rival, label); })) kept.push_back(label);
    }
    std::ranges::sort(kept);
    return kept;
  }

 private:
  void find_best_replies(int label) {
    replies_.clear();
    for (const Model::Arc& arc : node_.arcs) {
      const double* row = arc.row(label);
      replies_.push_back(std::min_element(row, row + arc.columns) - row);
      work_ += 4 * arc.columns;
    }
  }

  // Whether swapping `label` for `rival` never costs more. The neighbours' best replies to `label` settle
  // most pairs at a glance, since `margin` only shrinks as their other labels are looked at.
  bool beats(int rival, int label) {
    work_ += 20;
    const auto holds_more = [&](const Model::Hold& hold) { return hold.bytes[rival] > hold.bytes[label]; };
    if (std::ranges::any_of(node_.holds, holds_more)) return false;
    double margin = node_.costs[label] - node_.costs[rival];
    for (size_t i = 0; i < node_.arcs.size(); ++i) {
      margins_[i] = -node_.arcs[i].row(rival)[replies_[i]];
      margin += margins_[i];
      if (margin < 0) return false;
    }
    for (size_t i = 0; i < node_.arcs.size(); ++i) {
      const double* mine = node_.arcs[i].row(label);
      const double* theirs = node_.arcs[i].row(rival);
      const int columns = node_.arcs[i].columns;
      double least = margins_[i];
      for (int column = 0; column < columns; ++column) {
        if (mine[column] < theirs[column]) least = std::min(least, mine[column] - theirs[column]);
      }
      work_ += 4 * columns;
      margin += least - margins_[i];
      if (margin < 0) return false;
    }
    return true;
  }

  const Model::Node& node_;
  Work& work_;
  std::vector<int> replies_;
  std::vector<double> margins_;
};

// All that dominance looks at, which is the same for a node of each of many equal layers.
using Likeness = std::tuple<std::vector<double>, std::vector<const double*>, std::set<std::vector<int64_t>>>;

Likeness likeness_of(const Model::Node& node) {
  Likeness likeness;
  auto& [costs, tables, sizes] = likeness;
  costs = node.costs;
  for (const Model::Arc& arc : node.arcs) tables.push_back(arc.by_row);
  for (const Model::Hold& hold : node.holds) sizes.insert(hold.bytes);
  return likeness;
}

}  // namespace

Mapping merge_forced(const Model& model) {
  DisjointSets groups(model.size());
  std::vector<std::vector<const Model::Arc*>> followers(model.size());
  for (int node = 0; node < model.size(); ++node) {
    for (const Model::Arc& arc : model.nodes[node].arcs) {
      if (arc.near().forces.empty() || !groups.is_root(arc.to) || groups.root_of(node) == arc.to) continue;
      groups.attach(arc.to, node);
      followers[node].push_back(&arc);
    }
  }
  Mapping mapping(model.size());
  for (int root = 0; root < model.size(); ++root) {
    if (!groups.is_root(root)) continue;
    std::vector<std::pair<int, std::vector<int>>> pending = {{root, usable_labels(model.nodes[root])}};
    const int merged = mapping.add_node(pending[0].second.size());
    while (!pending.empty()) {
      const auto [node, labels] = std::move(pending.back());
      pending.pop_back();
      mapping.follow(node, merged, labels);
      for (const Model::Arc* arc : followers[node]) {
        for (int& label : pending.emplace_back(arc->to, labels).second) label = arc->near().forces[label];
      }
    }
  }
  return mapping;
}

Mapping drop_dominated(const Model& model, const std::function<bool()>& stop) {
  Mapping mapping(model.size());
  std::map<Likeness, std::vector<int>> known;
  Work work = 0;
  for (int index = 0; index < model.size(); ++index) {
    const Model::Node& node = model.nodes[index];
    std::vector<int>& labels = known[likeness_of(node)];
    if (labels.empty()) {
      labels =
          work > kMostDominanceWork || stop() ? usable_labels(node) : Dominance(node, work).undominated();
    }
    mapping.keep(index, labels);
  }
  return mapping;
}

Reduction::Reduction(const Model& model, Mapping first) { apply(model, std::move(first)); }

void Reduction::merge() {
  for (double before = kInfinite; model_.label_count < kWorthRepeating * before;) {
    before = model_.label_count;
    apply(model_, merge_forced(model_));
  }
}

void Reduction::simplify(const std::function<bool()>& stop) {
  merge();
  for (double before = kInfinite; model_.label_count < kWorthRepeating * before;) {
    before = model_.label_count;
    Mapping mapping = drop_dominated(model_, stop);
    if (stop() || mapping.copied_entries(model_) > kMostCopiedEntries) return;
    apply(model_, std::move(mapping));
    merge();
  }
}

void Reduction::apply(const Model& model, Mapping mapping) {
  work_ += 50 * (model.size() + model.arc_count + model.hold_count + model.points());
  model_ = mapping.apply(model);
  work_ += 2000 * (model_.size() + model_.arc_count) + 500 * model_.hold_count + 10 * model_.entry_count;
  steps_.push_back(std::move(mapping));
}

Labels Reduction::lift(Labels labels) const {
  for (size_t step = steps_.size(); step-- > 0;) labels = steps_[step].lift(labels);
  return labels;
}

}  // namespace shardplan::solver
