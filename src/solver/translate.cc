#include "solver/translate.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace shardplan::solver {
namespace {

// The span of the allowed costs in a list, widened to take in zero.
struct Range {
  explicit Range(const std::vector<int64_t>& costs) {
    for (const int64_t cost : costs) {
      least = std::min(least, cost);
      most = std::max(most, cost < kForbidden ? cost : cost % kForbidden);
    }
  }
  int64_t least = 0;
  int64_t most = 0;
};

void add_edges(const Problem& problem, const CostScale& scale, Model& model) {
  std::map<std::pair<int, int>, std::shared_ptr<const Table>> tables;  // One list may serve several shapes.
  for (const auto& [u, v, index] : problem.edges) {
    const int rows = model.nodes[u].size();
    if (u == v) {
      const std::vector<double> costs = scale.scaled(problem.tables[index]);
      for (size_t label = 0; label < rows; ++label) model.nodes[u].costs[label] += costs[label * (rows + 1)];
      continue;
    }
    auto& table = tables[{index, rows}];
    if (!table) {
      table = std::make_shared<Table>(scale.scaled(problem.tables[index]), rows, model.nodes[v].size());
    }
    model.add_edge(u, v, table);
  }
}

void add_holds(const Problem& problem, int64_t limit, Model& model) {
  std::vector<int64_t>& times = model.times;
  for (const Problem::Hold& hold : problem.holds) times.push_back(hold.begin);  // Memory only grows at these.
  std::ranges::sort(times);
  times.erase(std::unique(times.begin(), times.end()), times.end());
  model.room.assign(times.size(), limit);
  const auto point = [&](int64_t time) -> int {
    return std::ranges::lower_bound(times, time) - times.begin();
  };
  for (const Problem::Hold& hold : problem.holds) {
    model.nodes[hold.node].holds.push_back({point(hold.begin), point(hold.end), hold.bytes});
  }
}

}  // namespace

CostScale::CostScale(const Problem& problem, std::optional<int64_t> threshold) : threshold_(threshold) {
  Total spread = 0;
  const auto count = [&](const Range& range) {
    offset_ += range.least;
    spread += Total{range.most} - range.least;
  };
  const std::vector<Range> tables(problem.tables.begin(), problem.tables.end());
  for (const auto& costs : problem.costs) count(Range(costs));
  for (const Problem::Edge& edge : problem.edges) count(tables[edge.table]);
  penalty_ = std::min<Total>(spread + 1, kForbidden);
}

CostScale CostScale::without_costs() const {
  CostScale scale = *this;
  scale.costs_count_ = false;
  return scale;
}

std::vector<double> CostScale::scaled(const std::vector<int64_t>& costs) const {
  const double least = std::min<int64_t>(std::ranges::min(costs), 0);
  std::vector<double> result(costs.size());
  std::ranges::transform(costs, result.begin(), [&](int64_t cost) {
    if (threshold_ && cost >= *threshold_) return kInfinite;
    if (cost >= kForbidden) cost = cost / kForbidden * penalty_ + cost % kForbidden;
    return costs_count_ ? cost - least : 0.0;
  });
  return result;
}

Total CostScale::lower_bound(double model_bound) const {
  constexpr double kBeyondAnyTotal = 0x1p40;  // In forbidden costs. Keeps an infinite bound in range.
  const double highest = threshold_ ? kForbidden : kBeyondAnyTotal * penalty_;
  const auto bound = static_cast<Total>(std::ceil(std::clamp(model_bound, 0.0, highest)));
  if (threshold_) return offset_ + std::min<Total>(bound, *threshold_);
  return offset_ + bound / penalty_ * kForbidden + bound % penalty_;
}

Model translate(const Problem& problem, const CostScale& scale, std::optional<int64_t> limit) {
  Model model;
  model.nodes.reserve(problem.costs.size());
  for (const auto& costs : problem.costs) model.nodes.push_back({scale.scaled(costs)});
  add_edges(problem, scale, model);
  if (limit) add_holds(problem, *limit, model);
  model.finish();
  return model;
}

}  // namespace shardplan::solver
