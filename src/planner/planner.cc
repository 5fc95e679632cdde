#include "shardplan/planner/planner.h"

#include <algorithm>
#include <future>
#include <random>

#include "common/fail.h"
#include "common/units.h"
#include "planner/search.h"
#include "shardplan/graph/rewrite.h"
#include "shardplan/layout/names.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

constexpr std::array<std::string_view, 4> kSearchNames = {"auto", "propagate", "data-parallel", "random"};

// One axis, and the ways to have two whose minor axis lies within a node or is made of a few whole nodes.
// Within one node their order makes no difference. The likeliest come first.
std::vector<Mesh> meshes_of(int64_t devices, const Cluster& cluster) {
  const int64_t node = cluster.node_size();
  std::vector<int64_t> minors;
  for (int64_t minor = 2; minor <= devices / 2; ++minor) {
    const int64_t major = devices / minor;
    const bool spans_few_nodes = minor % node == 0 && minor <= std::max(major, 2 * node);
    if (devices % minor == 0 && (devices <= node ? minor >= major : minor <= node || spans_few_nodes))
      minors.push_back(minor);
  }
  std::ranges::sort(minors, {},
                    [&](int64_t minor) { return std::pair(minor > node, std::abs(minor - node)); });
  std::vector<Mesh> meshes;
  meshes.reserve(minors.size() + 1);
  for (const int64_t minor : minors) meshes.push_back(Mesh({{"x", devices / minor}, {"y", minor}}));
  meshes.insert(devices <= node ? meshes.begin() : meshes.end(), Mesh({{"x", devices}}));
  return meshes;
}

// Settles on options.mesh, or else on options.devices.
void settle_devices(const Graph& graph, PlanOptions& options, std::vector<std::string>& assumptions) {
  if (options.mesh && options.devices && options.mesh->size() != *options.devices) {
    fail("the mesh {} has {} devices, not {}", to_string(*options.mesh), options.mesh->size(),
         *options.devices);
  }
  if (options.devices && *options.devices < 1) fail("there must be at least 1 device");
  if (options.mesh) return;
  const std::vector<std::string> layouts = written_layouts(graph);
  if (!graph.mesh.empty()) {
    // A number of devices sets the spec's mesh aside, unless it has that many and its pins may need it.
    const Mesh own = Mesh::parse(graph.mesh);
    if (!options.devices || (own.size() == *options.devices && !layouts.empty())) options.mesh = own;
  }
  for (size_t i = 0; i < layouts.size() && !options.mesh && !options.devices; ++i)
    options.mesh = mesh_within(layouts[i]);
  if (options.mesh || options.devices) return;
  options.devices = options.cluster->node_size();
  assumptions.push_back(count_of(*options.devices, "device") + " (--devices, --mesh)");
}

std::vector<std::string> fill_in_defaults(const Graph& graph, PlanOptions& options) {
  std::vector<std::string> assumptions;
  if (!options.cluster) {
    options.cluster = Cluster::load("h100");
    assumptions.push_back(fmt::format("the {} cluster (--cluster)", options.cluster->name));
  }
  if (!options.memory_bytes) {
    options.memory_bytes = options.cluster->memory_bytes;
    assumptions.push_back(format_bytes(*options.memory_bytes) + " per device (--memory)");
  }
  if (options.time_limit_seconds && !(*options.time_limit_seconds >= 0))
    fail("the time limit must be 0 or more seconds");
  if (*options.memory_bytes < 0) fail("the memory per device cannot be negative");
  settle_devices(graph, options, assumptions);
  return assumptions;
}

std::string explain_misfit(const Graph& graph, const Outcome& smallest, const PlanOptions& options,
                           bool proven) {
  const int64_t needed = smallest.forecast.peak_bytes;
  std::string message = fmt::format(
      "{} {} per device on {}. The smallest plan found needs {} ({} bytes), and its largest tensors at that "
      "peak are:",
      proven ? "it is proven that no plan fits in" : "no plan was found that fits in",
      format_bytes(*options.memory_bytes), count_of(smallest.program.mesh.size(), "device"),
      format_bytes(needed), needed);
  constexpr size_t kShown = 5;
  for (size_t i = 0; i < std::min(kShown, smallest.forecast.live_at_peak.size()); ++i) {
    const Buffer& buffer = smallest.program.buffers[smallest.forecast.live_at_peak[i]];
    message +=
        fmt::format("\n  {}, {} as {}: {}", graph.describe(buffer.tensor), type_of(graph[buffer.tensor]),
                    to_string(buffer.layout), format_bytes(bytes_of(graph, buffer)));
  }
  return message;
}

Outcome search(const Graph& graph, const PlanOptions& options) {
  const Deadline deadline{options.time_limit_seconds, options.stop};
  std::vector<Mesh> meshes =
      options.mesh ? std::vector{*options.mesh} : meshes_of(*options.devices, *options.cluster);
  if (options.search == Search::kRandom) meshes = {meshes[std::mt19937_64(~options.seed)() % meshes.size()]};
  if (!options.mesh && (options.search == Search::kPropagate || options.search == Search::kDataParallel))
    meshes = {Mesh({{"x", meshes[0].size()}})};
  const std::vector<const Pin*> matched = match_pins(graph);
  const Factorings factorings(graph);

  std::optional<Outcome> best;
  bool proven = true;
  const auto search_at = [&](size_t index, std::optional<double> seconds_to_beat) {
    Catalog catalog(graph, factorings, meshes[index], *options.cluster, options.portable);
    Pins pins = resolve_pins(graph, matched, meshes[index], options.mesh.has_value());
    return search_mesh(catalog, std::move(pins), options, deadline, seconds_to_beat);
  };
  // Meshes go in pairs, whatever the number of cores, so that the answer does not depend on it.
  constexpr size_t kAtOnce = 2;
  for (size_t first = 0; first < meshes.size(); first += kAtOnce) {
    const size_t end = std::min(meshes.size(), first + kAtOnce);
    if (best && deadline.has_passed()) {
      proven = false;
      break;
    }
    const auto to_beat = best && best->fits ? std::optional(best->forecast.seconds) : std::nullopt;
    std::vector<std::future<std::optional<Outcome>>> searches;
    for (size_t index = first; index < end; ++index) {
      searches.push_back(
          std::async(index == first ? std::launch::deferred : std::launch::async, search_at, index, to_beat));
    }
    for (auto& running : searches) {
      std::optional<Outcome> outcome = running.get();
      proven &= outcome && outcome->proven_not_to_fit;
      if (outcome && (!best || is_better(*outcome, *best))) best = std::move(outcome);
    }
  }
  if (!best->fits) throw Failure(explain_misfit(graph, *best, options, proven));
  return *std::move(best);
}

}  // namespace

std::string_view name_of(Search search) { return kSearchNames[static_cast<size_t>(search)]; }

Search parse_search(std::string_view name) {
  return static_cast<Search>(find_name("search", name, kSearchNames));
}

Plan plan(Graph graph, const PlanOptions& options) {
  return within(graph.origin.empty() ? "graph" : graph.origin, [&] {
    PlanOptions settled = options;
    graph.pins.insert(graph.pins.end(), options.pins.begin(), options.pins.end());
    std::vector<std::string> assumptions = fill_in_defaults(graph, settled);
    std::vector<bool> pinned;
    for (const Pin* pin : match_pins(graph)) pinned.push_back(pin != nullptr);
    Rewritten rewritten = rewrite(graph, pinned);
    Outcome outcome = search(rewritten.graph, settled);
    return Plan{std::move(graph),
                std::move(rewritten.graph),
                std::move(rewritten.origins),
                *std::move(settled.cluster),
                *settled.memory_bytes,
                std::move(outcome.program),
                {std::string(name_of(options.search)), outcome.gap, std::move(assumptions)}};
  });
}

}  // namespace shardplan
