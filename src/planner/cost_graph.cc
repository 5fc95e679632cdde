#include "planner/cost_graph.h"

#include <algorithm>

namespace shardplan {
namespace {

int64_t picoseconds(double seconds) { return static_cast<int64_t>(std::min(seconds * 1e12, kDearest)); }

double runs_of(const Graph& graph, int node) {
  return graph.pass_of(graph.nodes()[node]) == Pass::kUpdate ? 1 : static_cast<double>(graph.microbatches);
}

// Whether an event runs a reshape whose output lies in the memory of its input, in place or as a view.
bool shares_memory(const Graph& graph, const Event& event) {
  if (event.node < 0) return false;
  const Node& node = graph.nodes()[event.node];
  return node.primitive->reinterprets && may_be_view(graph[node.outputs[0]]);
}

// How many times a step pays for the node that an event runs. A reshape that cannot be a view is free unless
// its input is needed again. Even then a redistribution may give it a buffer to take.
double weight_of_node(const Graph& graph, const Flow& flow, const Event& event) {
  if (shares_memory(graph, event)) return 0;
  bool in_place = graph.nodes()[event.node].primitive->reinterprets;
  if (in_place) {
    const TensorCopy& read = flow.copies[event.reads[0]];
    for (int at = read.source; at >= 0; at = flow.copies[at].source)
      in_place &= flow.copies[at].last <= read.born;
  }
  return in_place ? 0 : runs_of(graph, event.node);
}

void add_to(int64_t& cost, int64_t more) { cost = std::min(cost + more, solver::kForbidden); }

}  // namespace

double least_compute(const Graph& graph, const Flow& flow) {
  double total = 0;
  for (const Event& event : flow.events) {
    if (event.node < 0) continue;
    total += static_cast<double>(picoseconds(weight_of_node(graph, flow, event) *
                                             std::ranges::min(flow.candidates[event.node]->seconds)));
  }
  return total;
}

Peak peak_of(const std::vector<solver::Problem::Hold>& holds, const std::vector<int>& choice) {
  std::map<int64_t, int64_t> changes;
  for (const auto& [node, begin, end, bytes] : holds) {
    changes[begin] += bytes[choice[node]];
    changes[end] -= bytes[choice[node]];
  }
  Peak peak;
  int64_t live = 0;
  for (const auto& [time, change] : changes) {
    live += change;
    if (live >= peak.bytes) peak = {live, time};
  }
  return peak;
}

CostGraph::CostGraph(Catalog& catalog, const Pins& pins, const Flow& flow, Settings settings)
    : catalog_(catalog),
      flow_(flow),
      settings_(settings),
      folding_(fold_layers(catalog.graph(), flow, settings.folds)) {
  std::vector<std::pair<const Candidates*, double>> kinds;
  for (const Event& event : flow.events) {
    if (event.node < 0) continue;
    if (node_for(event.node) == std::ssize(kinds)) kinds.emplace_back(flow.candidates[event.node], 0);
    kinds[node_for(event.node)].second += weight_of_node(catalog.graph(), flow, event);
  }
  for (const auto& [candidates, weight] : kinds) {
    std::vector<int64_t>& costs = problem_.costs.emplace_back();
    for (const double seconds : candidates->seconds) costs.push_back(picoseconds(weight * seconds));
  }

  // In order of appearance, so that nothing depends on where the ports are in memory.
  std::vector<std::pair<Link, double>> links;
  std::map<Link, size_t> places;
  const auto link = [&](const Link& ends, double weight) {
    const auto [place, is_new] = places.try_emplace(ends, links.size());
    if (is_new) links.emplace_back(ends, 0);
    links[place->second].second += weight;
  };
  for (const TensorCopy& copy : flow.copies) {
    const Station station = stations_.emplace_back(station_for(copy));
    if (copy.source >= 0)
      link({stations_[copy.source], station, copy.in_bucket * catalog.graph()[copy.tensor].element.bytes()},
           weight_of(copy));
    if (const auto given = dictated(copy); given && *given != station) link({station, *given, 0}, 0);
  }
  for (const auto& [ends, weight] : links) {
    if (settings.deadline.has_passed()) return;
    connect(ends, weight);
  }
  if (pins.taboo) forbid(*pins.taboo);
  if (settings.with_memory) problem_.holds = holds();
  is_complete_ = true;
}

std::optional<CostGraph::Station> CostGraph::dictated(const TensorCopy& copy) const {
  if (copy.lies_as >= 0) return stations_[copy.lies_as];
  return copy.node >= 0 ? std::optional(Station{node_for(copy.node), copy.port}) : std::nullopt;
}

CostGraph::Station CostGraph::station_for(const TensorCopy& copy) {
  const Graph& graph = catalog_.graph();
  // A weight that stays gathered through the step is too large to leave out of any count.
  const bool is_kept_weight = copy.stage == Stage::kKept && graph[copy.tensor].role == Role::kParameter;
  const bool may_alias =
      is_kept_weight || (settings_.with_memory && copy.source >= 0 && copy.lies_as < 0 &&
                         graph.pass_of(graph.nodes()[copy.first_for.node]) != Pass::kUpdate);
  if (const auto given = dictated(copy); given && !may_alias) return *given;
  const auto [node, index] = copy.first_for;
  const auto [entry, is_new] =
      by_use_.try_emplace({node >= 0 ? node_for(node) : -1 - copy.tensor, index, copy.stage, copy.port});
  if (!is_new) return entry->second;
  std::vector<LayoutId> layouts;
  for (const LayoutId id : copy.port->distinct->layouts) layouts.insert(layouts.end(), may_alias ? 2 : 1, id);
  problem_.costs.emplace_back(layouts.size(), 0);
  return entry->second = {static_cast<int>(problem_.costs.size()) - 1, catalog_.port(layouts), may_alias};
}

double CostGraph::weight_of(const TensorCopy& copy) const {
  return runs_of(catalog_.graph(), copy.first_for.node) * (copy.can_hide ? settings_.exposure : 1) /
         static_cast<double>(copy.in_bucket);
}

double CostGraph::hideable_seconds(const Decision& decision) const {
  double seconds = 0;
  for (size_t index = 0; index < flow_.copies.size(); ++index) {
    const TensorCopy& copy = flow_.copies[index];
    if (!copy.can_hide || decision.layouts[copy.source] == decision.layouts[index]) continue;
    seconds +=
        runs_of(catalog_.graph(), copy.first_for.node) *
        catalog_.route(decision.layouts[copy.source], decision.layouts[index], copy.tensor, copy.in_bucket)
            .seconds;
  }
  return seconds;
}

std::vector<int64_t> CostGraph::table_for(const Link& link, double weight) {
  const auto& [from, to, element_bytes] = link;
  const size_t rows = from.port->layouts.size(), columns = to.port->layouts.size();
  const std::vector<double> prices =
      element_bytes > 0 ? catalog_.prices(from.port, to.port, element_bytes) : std::vector<double>();
  std::vector<int64_t> table(rows * columns);
  int64_t* cell = table.data();
  for (size_t row = 0; row < rows; ++row) {
    const size_t first = from.port->place[row] * to.port->distinct->layouts.size();
    for (size_t column = 0; column < columns; ++column) {
      const bool equal = from.port->layouts[row] == to.port->layouts[column];
      const bool allowed = element_bytes == 0 ? equal : !to.may_alias || equal == (column % 2 == 1);
      *cell++ = !allowed ? solver::kForbidden
                : equal  ? 0
                         : picoseconds(weight * prices[first + to.port->place[column]]);
    }
  }
  return table;
}

void CostGraph::connect(const Link& link, double weight) {
  const auto& [from, to, element_bytes] = link;
  if (from == to && !to.may_alias) return;
  const auto [entry, is_new] =
      tables_.try_emplace({from.port, to.port, element_bytes, to.may_alias, weight}, problem_.tables.size());
  if (is_new) problem_.tables.push_back(table_for(link, weight));
  if (from.node != to.node) return problem_.edges.push_back({from.node, to.node, entry->second});
  std::vector<int64_t>& costs = problem_.costs[to.node];
  for (size_t choice = 0; choice < costs.size(); ++choice)
    add_to(costs[choice], problem_.tables[entry->second][choice * (costs.size() + 1)]);
}

void CostGraph::forbid(const Taboo& taboo) {
  std::vector<Station> watched;
  if (taboo.node < 0) watched.push_back(stations_[flow_.homes[taboo.tensor]]);
  for (const int operand : taboo.operands)
    watched.push_back({node_for(taboo.node), flow_.candidates[taboo.node]->port(operand)});
  std::vector<int64_t>& costs = problem_.costs[watched[0].node];
  for (size_t choice = 0; choice < costs.size(); ++choice) {
    std::vector<TensorLayout> layouts;
    layouts.reserve(watched.size());
    for (const Station& station : watched) layouts.push_back(catalog_.layout(station.port->layouts[choice]));
    if (std::ranges::count(taboo.taken, layouts) > 0) costs[choice] = solver::kForbidden;
  }
}

// When a tensor was made, or the one that it is a reshape of.
int CostGraph::first_computed(const TensorCopy& copy) const {
  const Graph& graph = catalog_.graph();
  TensorId id = copy.tensor;
  while (graph[id].producer >= 0 && graph.nodes()[graph[id].producer].primitive->reinterprets)
    id = graph.nodes()[graph[id].producer].inputs[0];
  const TensorCopy& home = flow_.copies[flow_.homes[id]];
  return std::max(0, home.source >= 0 ? flow_.copies[home.source].born : home.born);
}

std::vector<solver::Problem::Hold> CostGraph::holds() const {
  // The problem's times are the start, the events at which memory may peak, and the end.
  std::vector<int64_t> times = {0, 1};
  for (const bool counts : folding_.may_peak) times.push_back(times.back() + (counts ? 1 : 0));
  times.push_back(times.back() + 1);

  std::vector<solver::Problem::Hold> all;
  std::map<std::tuple<int, int64_t, int64_t>, size_t> places;
  const auto hold = [&](const Station& station, int first, int last, int64_t element_bytes,
                        bool as_alias_too) {
    const int64_t begin = times[first + 1], end = times[last + 2];
    if (begin >= end) return;
    const std::vector<int64_t>& tiles = station.port->tiles;
    const auto [place, is_new] = places.try_emplace({station.node, begin, end}, all.size());
    if (is_new) all.push_back({station.node, begin, end, std::vector<int64_t>(tiles.size())});
    for (size_t choice = 0; choice < tiles.size(); choice += as_alias_too ? 1 : 2)
      all[place->second].bytes[choice] += tiles[choice] * element_bytes;
  };
  // A reshape's output is counted as a longer life of the copy that it reads.
  std::vector<TensorCopy> copies = flow_.copies;
  for (size_t index = flow_.events.size(); index-- > 0;) {
    const Event& event = flow_.events[index];
    if (!shares_memory(catalog_.graph(), event)) continue;
    TensorCopy &read = copies[event.reads[0]], &made = copies[event.writes[0]];
    read.last = std::max(read.last, made.last);
    made.source = event.reads[0];
  }
  for (size_t index = 0; index < stations_.size(); ++index) {
    const TensorCopy& copy = copies[index];
    // An alias costs nothing for as long as any copy that it may stand for is counted.
    int covered = copy.born - 1;
    for (int at = copy.source; at >= 0; at = copies[at].source) covered = std::max(covered, copies[at].last);
    covered = std::min(covered, copy.last);
    const Tensor& tensor = catalog_.graph()[copy.tensor];
    const int64_t element_bytes = tensor.element.bytes();
    const bool is_reserved = copy.stage == Stage::kHome && copy.source >= 0 && tensor.parameter >= 0 &&
                             tensor.replaces < 0 && catalog_.graph().microbatches == 1;
    // Until it is computed, perhaps into that very room.
    if (is_reserved) hold(stations_[index], -1, first_computed(copy) - 1, element_bytes, true);
    hold(stations_[index], covered + 1, copy.last, element_bytes, true);
    if (stations_[index].may_alias) hold(stations_[index], copy.born, covered, element_bytes, false);
  }
  return all;
}

Decision CostGraph::decode(const std::vector<int>& choice) const {
  Decision decision;
  for (const int kind : folding_.kinds) decision.candidates.push_back(choice[kind]);
  for (size_t index = 0; index < stations_.size(); ++index) {
    const Station station = dictated(flow_.copies[index]).value_or(stations_[index]);
    decision.layouts.push_back(station.port->layouts[choice[station.node]]);
  }
  return decision;
}

double CostGraph::cost_of(const std::vector<int>& choice) const {
  double total = 0;
  for (size_t node = 0; node < choice.size(); ++node)
    total += static_cast<double>(problem_.costs[node][choice[node]]);
  for (const auto& [u, v, table] : problem_.edges)
    total += static_cast<double>(problem_.tables[table][choice[u] * problem_.costs[v].size() + choice[v]]);
  return total;
}

}  // namespace shardplan
