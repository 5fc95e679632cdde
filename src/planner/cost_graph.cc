#include "planner/cost_graph.h"

#include <algorithm>

namespace shardplan {
namespace {

// Capped at nearly three hours, far below what the solver takes for forbidden.
int64_t picoseconds(double seconds) { return static_cast<int64_t>(std::min(seconds * 1e12, 1e16)); }

}  // namespace

CostGraph::CostGraph(Catalog& catalog, const Flow& flow, bool with_memory)
    : catalog_(catalog), flow_(flow), with_memory_(with_memory) {
  for (const Event& event : flow.events) {
    if (event.node >= 0) add_node_costs(event);
  }
  for (const Copy& copy : flow.copies) {
    const Station station = stations_.emplace_back(station_for(copy));
    if (copy.source >= 0) connect(stations_[copy.source], station, copy.tensor);
    if (copy.node >= 0 && copy.node != station.node) require_equal(station, {copy.node, copy.port});
    if (with_memory) hold(copy, station);
  }
}

void CostGraph::add_node_costs(const Event& event) {
  bool in_place = catalog_.graph().nodes()[event.node].primitive->reinterprets;
  if (in_place) {
    const Copy& read = flow_.copies[event.reads[0]];
    for (int at = read.source; at >= 0; at = flow_.copies[at].source)
      in_place &= flow_.copies[at].last <= read.born;
  }
  std::vector<int64_t>& costs = problem_.costs.emplace_back();
  for (const double seconds : flow_.candidates[event.node]->seconds)
    costs.push_back(in_place ? 0 : picoseconds(seconds));
}

CostGraph::Station CostGraph::station_for(const Copy& copy) {
  const bool may_alias = with_memory_ && copy.source >= 0;
  if (copy.node >= 0 && !may_alias) return {copy.node, copy.port};
  std::vector<LayoutId> layouts;
  for (const LayoutId id : copy.port->distinct->layouts) layouts.insert(layouts.end(), may_alias ? 2 : 1, id);
  problem_.costs.emplace_back(layouts.size(), 0);
  return {static_cast<int>(problem_.costs.size()) - 1, catalog_.port(layouts), may_alias};
}

void CostGraph::connect(const Station& from, const Station& to, TensorId tensor) {
  const auto [entry, is_new] = tables_.try_emplace(
      {from.port, to.port, catalog_.graph()[tensor].element.bytes(), to.may_alias}, problem_.tables.size());
  problem_.edges.push_back({from.node, to.node, entry->second});
  if (!is_new) return;
  const std::vector<double>& prices = catalog_.prices(from.port, to.port, tensor);
  const size_t rows = from.port->layouts.size(), columns = to.port->layouts.size();
  int64_t* cell = problem_.tables.emplace_back(rows * columns).data();
  for (size_t row = 0; row < rows; ++row) {
    const double* own = &prices[from.port->place[row] * to.port->distinct->layouts.size()];
    for (size_t column = 0; column < columns; ++column) {
      const bool equal = from.port->layouts[row] == to.port->layouts[column];
      *cell++ = to.may_alias && equal != (column % 2 == 1) ? solver::kForbidden
                                                           : picoseconds(own[to.port->place[column]]);
    }
  }
}

void CostGraph::require_equal(const Station& a, const Station& b) {
  const auto [entry, is_new] = tables_.try_emplace({a.port, b.port, 0, false}, problem_.tables.size());
  problem_.edges.push_back({a.node, b.node, entry->second});
  if (!is_new) return;
  std::vector<int64_t>& table = problem_.tables.emplace_back();
  for (const LayoutId row : a.port->layouts) {
    for (const LayoutId column : b.port->layouts) table.push_back(row == column ? 0 : solver::kForbidden);
  }
}

void CostGraph::hold(const Copy& copy, const Station& station) {
  std::vector<int64_t> bytes;
  for (const LayoutId id : station.port->layouts) {
    bytes.push_back(catalog_.layout(id).tile_size() * catalog_.graph()[copy.tensor].element.bytes());
  }
  // An alias costs nothing for as long as any copy that it may stand for is counted.
  int covered = copy.born - 1;
  for (int at = copy.source; at >= 0; at = flow_.copies[at].source)
    covered = std::max(covered, flow_.copies[at].last);
  covered = std::min(covered, copy.last);
  // Times start at 0, so each is its event's number plus one.
  if (covered < copy.last) problem_.holds.push_back({station.node, covered + 2, copy.last + 2, bytes});
  if (!station.may_alias) return;
  for (size_t alias = 1; alias < bytes.size(); alias += 2) bytes[alias] = 0;
  problem_.holds.push_back({station.node, copy.born + 1, covered + 2, std::move(bytes)});
}

void CostGraph::restrict(int node, int candidate) {
  std::vector<int64_t>& costs = problem_.costs[node];
  const int64_t kept = costs[candidate];
  std::ranges::fill(costs, solver::kForbidden);
  costs[candidate] = kept;
}

Decision CostGraph::decode(const std::vector<int>& choice) const {
  Decision decision{{choice.begin(), choice.begin() + std::ssize(flow_.candidates)}};
  for (size_t index = 0; index < stations_.size(); ++index) {
    const Copy& copy = flow_.copies[index];
    const Station station = copy.node >= 0 ? Station{copy.node, copy.port} : stations_[index];
    decision.layouts.push_back(station.port->layouts[choice[station.node]]);
  }
  return decision;
}

}  // namespace shardplan
