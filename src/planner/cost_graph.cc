#include "planner/cost_graph.h"

#include <algorithm>

namespace shardplan {
namespace {

int64_t picoseconds(double seconds) { return static_cast<int64_t>(std::min(seconds * 1e12, kDearest)); }

}  // namespace

std::vector<int64_t> node_costs(const Graph& graph, const Flow& flow, const Event& event) {
  // A reshape is free unless its input is needed again. Even then a redistribution may give it a buffer to
  // take.
  bool in_place = graph.nodes()[event.node].primitive->reinterprets;
  if (in_place) {
    const Copy& read = flow.copies[event.reads[0]];
    for (int at = read.source; at >= 0; at = flow.copies[at].source)
      in_place &= flow.copies[at].last <= read.born;
  }
  std::vector<int64_t> costs;
  for (const double seconds : flow.candidates[event.node]->seconds)
    costs.push_back(in_place ? 0 : picoseconds(seconds));
  return costs;
}

CostGraph::CostGraph(Catalog& catalog, const Flow& flow, bool with_memory)
    : CostGraph(catalog, flow, with_memory, Deadline()) {}

CostGraph::CostGraph(Catalog& catalog, const Flow& flow, bool with_memory, Deadline deadline)
    : catalog_(catalog), flow_(flow), with_memory_(with_memory) {
  for (const Event& event : flow.events) {
    if (event.node >= 0) problem_.costs.push_back(node_costs(catalog.graph(), flow, event));
  }
  for (const Copy& copy : flow.copies) {
    if (deadline.has_passed()) return;
    const Station station = stations_.emplace_back(station_for(copy));
    if (copy.source >= 0) connect(stations_[copy.source], station, copy.tensor);
    if (copy.node >= 0 && copy.node != station.node) require_equal(station, {copy.node, copy.port});
  }
  if (with_memory) problem_.holds = holds();
}

std::optional<CostGraph> CostGraph::within(Deadline deadline, Catalog& catalog, const Flow& flow) {
  CostGraph costs(catalog, flow, false, deadline);
  if (costs.stations_.size() < flow.copies.size()) return std::nullopt;
  return costs;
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

std::vector<solver::Problem::Hold> CostGraph::holds() const {
  std::vector<solver::Problem::Hold> all;
  for (size_t index = 0; index < stations_.size(); ++index) {
    const Copy& copy = flow_.copies[index];
    const Station& station = stations_[index];
    // An alias costs nothing for as long as any copy that it may stand for is counted.
    int covered = copy.born - 1;
    for (int at = copy.source; at >= 0; at = flow_.copies[at].source)
      covered = std::max(covered, flow_.copies[at].last);
    covered = std::min(covered, copy.last);
    std::vector<int64_t> bytes = station.port->tiles;
    for (int64_t& count : bytes) count *= catalog_.graph()[copy.tensor].element.bytes();
    // Times start at 0, so each is its event's number plus one.
    if (covered < copy.last) all.push_back({station.node, covered + 2, copy.last + 2, bytes});
    if (!station.may_alias) continue;
    for (size_t alias = 1; alias < bytes.size(); alias += 2) bytes[alias] = 0;
    all.push_back({station.node, copy.born + 1, covered + 2, std::move(bytes)});
  }
  return all;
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
