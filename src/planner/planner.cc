#include "shardplan/planner/planner.h"

#include <array>

#include "common/fail.h"
#include "common/units.h"
#include "planner/explain.h"
#include "shardplan/layout/names.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

constexpr std::array<std::string_view, 4> kSearchNames = {"auto", "propagate", "data-parallel", "random"};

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
  if (options.portable && !options.target) options.target = Target::kPortable;
  if (options.training && !options.cluster->overlaps) options.training->overlap = Overlap::kNone;
  if (options.time_limit_seconds && !(*options.time_limit_seconds >= 0))
    fail("the time limit must be 0 or more seconds");
  if (*options.memory_bytes < 0) fail("the memory per device cannot be negative");
  settle_devices(graph, options, assumptions);
  assumptions.insert(assumptions.end(), graph.assumptions.begin(), graph.assumptions.end());
  if (options.target && options.mesh) {
    if (const auto reason = why_inexpressible(TensorLayout::replicated(*options.mesh, {}), *options.target))
      fail("{} cannot express any tensor on {}: {}", name_of(*options.target), to_string(*options.mesh),
           *reason);
  }
  return assumptions;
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
    Findings findings{.search = std::string(name_of(options.search)),
                      .assumptions = fill_in_defaults(graph, settled)};
    const Deadline deadline{options.time_limit_seconds, options.stop};
    Variants variants(std::move(graph), settled);
    for (const std::string& name : options.explain) require_explainable(variants.reference(), name);
    const Brief brief{variants, settled, deadline};
    Choice choice = *choose(brief, findings.recipes);
    if (!choice.outcome.fits) throw Failure(explain_misfit(brief, choice));

    findings.gap = choice.outcome.gap;
    findings.recompute = variants[choice.variant].recompute;
    if (settled.target) findings.target = name_of(*settled.target);
    if (choice.recipe) findings.recipe = name_of(*choice.recipe);
    for (const std::string& name : options.explain)
      findings.explanations.push_back(explain_choice(brief, choice, name));
    Plan made{.cluster = *std::move(settled.cluster),
              .memory_limit = *settled.memory_bytes,
              .program = std::move(choice.outcome.program),
              .findings = std::move(findings)};
    variants.hand_over(choice.variant, made);
    return made;
  });
}

}  // namespace shardplan
