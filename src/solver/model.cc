#include "solver/model.h"

#include <algorithm>
#include <numeric>

namespace shardplan::solver {
namespace {

// Adds up a node's holds over equal intervals, and drops those over none.
void join_holds(std::vector<Model::Hold>& holds) {
  const auto interval = [](const Model::Hold& hold) { return std::pair(hold.begin, hold.end); };
  std::ranges::sort(holds, {}, interval);
  std::vector<Model::Hold> joined;
  for (Model::Hold& hold : holds) {
    if (hold.begin >= hold.end) continue;
    if (joined.empty() || interval(joined.back()) != interval(hold)) {
      joined.push_back(std::move(hold));
    } else {
      std::ranges::transform(joined.back().bytes, hold.bytes, joined.back().bytes.begin(), std::plus());
    }
  }
  holds = std::move(joined);
}

// What a hold takes under every label comes off the room instead.
void settle_least_bytes(Model& model) {
  std::vector<int64_t> change(model.points() + 1);
  for (Model::Node& node : model.nodes) {
    join_holds(node.holds);
    for (Model::Hold& hold : node.holds) {
      const auto [least, most] = std::ranges::minmax(hold.bytes);
      for (int64_t& bytes : hold.bytes) bytes -= least;
      change[hold.begin] += least;
      change[hold.end] -= least;
      if (least == most) hold.end = hold.begin;
    }
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  std::ranges::transform(model.room, change, model.room.begin(), std::minus());
}

// The points that can overflow, less those that never overflow by more than a neighbour does.
std::vector<int> critical_points(const Model& model) {
  // The most that can have been taken, and freed, up to each point.
  std::vector<int64_t> taken(model.points() + 1);
  std::vector<int64_t> freed(model.points() + 1);
  for (const Model::Node& node : model.nodes) {
    for (const Model::Hold& hold : node.holds) {
      const int64_t most = std::ranges::max(hold.bytes);
      taken[hold.begin] += most;
      freed[hold.end] += most;
    }
  }
  std::partial_sum(taken.begin(), taken.end(), taken.begin());
  std::partial_sum(freed.begin(), freed.end(), freed.begin());

  const std::vector<int64_t>& room = model.room;
  std::vector<int> kept;
  for (int point = 0; point < model.points(); ++point) {
    if (taken[point] - freed[point] <= room[point]) continue;
    while (!kept.empty() && freed[point] - freed[kept.back()] <= room[kept.back()] - room[point]) {
      kept.pop_back();
    }
    if (kept.empty() || taken[point] - taken[kept.back()] > room[point] - room[kept.back()]) {
      kept.push_back(point);
    }
  }
  return kept;
}

void keep_points(Model& model, const std::vector<int>& kept) {
  std::vector<int> kept_before(model.points() + 1);
  for (int index = 0; index < kept.size(); ++index) {
    model.room[index] = model.room[kept[index]];
    model.times[index] = model.times[kept[index]];
    kept_before[kept[index] + 1] = 1;
  }
  std::partial_sum(kept_before.begin(), kept_before.end(), kept_before.begin());
  model.room.resize(kept.size());
  model.times.resize(kept.size());
  for (Model::Node& node : model.nodes) {
    for (Model::Hold& hold : node.holds) {
      hold.begin = kept_before[hold.begin];
      hold.end = kept_before[hold.end];
    }
    join_holds(node.holds);
  }
}

void measure(Model& model) {
  model.ceiling = model.constant < kInfinite ? model.constant : 0;
  for (const Model::Node& node : model.nodes) {
    double largest = 0;
    for (const double cost : node.costs) largest = std::max(largest, cost < kInfinite ? cost : 0);
    model.ceiling += largest;
    model.label_count += node.size();
    model.arc_count += std::ssize(node.arcs);
    model.hold_count += std::ssize(node.holds);
    for (const Model::Hold& hold : node.holds) model.most_bytes += std::ranges::max(hold.bytes);
    for (const Model::Arc& arc : node.arcs) {
      if (arc.side != 0) continue;
      model.ceiling += arc.table->largest;
      model.entry_count += std::ssize(arc.near().rest);
    }
  }
}

}  // namespace

void Model::link(int u, int v, const std::shared_ptr<const Table>& table, int side) {
  const int at_u = nodes[u].arcs.size();
  const int at_v = nodes[v].arcs.size();
  nodes[u].arcs.push_back({v, at_v, table, side});
  nodes[v].arcs.push_back({u, at_u, table, 1 - side});
}

void Model::add_edge(int u, int v, const std::shared_ptr<const Table>& table) {
  for (const int side : {0, 1}) {
    std::vector<double>& costs = nodes[side == 0 ? u : v].costs;
    std::ranges::transform(costs, table->sides[side].alone, costs.begin(), std::plus());
  }
  if (!table->separable) link(u, v, table);
}

void Model::finish() {
  settle_least_bytes(*this);
  keep_points(*this, critical_points(*this));
  measure(*this);
}

std::vector<int64_t> Model::excess(const Labels& labels, int64_t allowance) const {
  std::vector<int64_t> live(points() + 1);
  live[0] = -allowance;
  for (int node = 0; node < size(); ++node) {
    for (const Hold& hold : nodes[node].holds) {
      live[hold.begin] += hold.bytes[labels[node]];
      live[hold.end] -= hold.bytes[labels[node]];
    }
  }
  live.pop_back();
  std::partial_sum(live.begin(), live.end(), live.begin());
  std::ranges::transform(live, room, live.begin(), std::minus());
  return live;
}

}  // namespace shardplan::solver
