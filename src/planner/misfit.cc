// What to tell the user when no plan fits.
#include <algorithm>

#include "common/fail.h"
#include "common/units.h"
#include "planner/explain.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

constexpr size_t kTensorsShown = 5;
// The search for more devices goes no further than so many times those that there are, or that the weights
// need.
constexpr int64_t kMostGrowth = 64;
constexpr int64_t kMostCountedSingly = 16;

// What must be stored somewhere when the update starts.
int64_t stored_bytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const Tensor& tensor : graph.tensors()) {
    const bool is_stored = tensor.role == Role::kComputed
                               ? tensor.parameter >= 0 && graph.microbatches == 1 && tensor.replaces < 0
                               : tensor.role != Role::kInput;
    if (is_stored) bytes = checked_add(bytes, element_count(tensor.shape) * tensor.element.bytes());
  }
  return bytes;
}

bool fits_on(const Brief& brief, int64_t devices) {
  PlanOptions options = brief.options;
  options.mesh.reset();
  options.devices = devices;
  std::vector<Alternative> recipes;
  return choose({brief.variants, options, brief.deadline, brief.variants.size() - 1, true}, recipes)
      .has_value();
}

// Large counts are in whole nodes. More devices are taken never to need more memory each.
std::optional<int64_t> fewest_devices(const Brief& brief, int64_t too_few) {
  const Cluster& cluster = *brief.options.cluster;
  const int64_t node = cluster.node_size(), limit = std::max<int64_t>(1, *brief.options.memory_bytes);
  const auto rounded = [&](int64_t devices) {
    return devices <= std::max(node, kMostCountedSingly) ? devices : ceil_div(devices, node) * node;
  };
  const int64_t least =
      rounded(std::max(too_few + 1, ceil_div(stored_bytes(brief.variants.reference()), limit)));
  const int64_t all = cluster.levels.back().devices > 0 ? cluster.levels.back().devices : Mesh::kMaxDevices;
  int64_t enough = least;
  for (too_few = least - 1; enough <= all && !fits_on(brief, enough); enough = rounded(2 * enough)) {
    if (2 * enough > kMostGrowth * least || brief.deadline.has_passed()) return std::nullopt;
    too_few = enough;
  }
  if (enough > all) return std::nullopt;
  while (rounded(too_few + 1) < enough) {
    const int64_t middle = (too_few + enough) / 2;
    const int64_t probe = std::max(rounded(too_few + 1), rounded(middle) < enough ? rounded(middle) : 0);
    (fits_on(brief, probe) ? enough : too_few) = probe;
  }
  return enough;
}

std::string advise_on_devices(const Brief& brief, int64_t devices) {
  try {
    const std::optional<int64_t> fewest = fewest_devices(brief, devices);
    return fewest ? fmt::format("\nThe fewest devices found to hold it{}: {}.",
                                *fewest > std::max(brief.options.cluster->node_size(), kMostCountedSingly)
                                    ? ", in whole nodes"
                                    : "",
                                *fewest)
                  : "\nNo number of devices was found to hold it.";
  } catch (const Error&) {
    // Pins and strategies were written for these devices.
    return "";
  }
}

}  // namespace

std::string explain_misfit(const Brief& brief, const Choice& smallest) {
  const Variant& variant = brief.variants[smallest.variant];
  const Graph& graph = variant.graph();
  const auto& [program, forecast] = std::tie(smallest.outcome.program, smallest.outcome.forecast);
  std::string message =
      fmt::format("{} {} per device on {}. The smallest plan found needs {} ({} bytes)",
                  smallest.outcome.proven_not_to_fit ? "it is proven that no plan fits in"
                                                     : "no plan was found that fits in",
                  format_bytes(*brief.options.memory_bytes), count_of(program.mesh.size(), "device"),
                  format_bytes(forecast.peak_bytes), forecast.peak_bytes);
  if (brief.options.training) {
    const MemoryUse& use = forecast.at_peak;
    message += fmt::format(
        " on {} with --recompute {}: parameters {}, gradients {}, optimizer state {}, activations {} and "
        "temporaries {}",
        to_string(program.mesh), variant.recompute, format_bytes(use.parameters), format_bytes(use.gradients),
        format_bytes(use.optimizer_state), format_bytes(use.activations), format_bytes(use.temporaries));
  }
  message += brief.options.training ? ". Its" : ", and its";
  message += " largest tensors at that peak are:";
  for (size_t i = 0; i < std::min(kTensorsShown, forecast.live_at_peak.size()); ++i) {
    const Buffer& buffer = program.buffers[forecast.live_at_peak[i]];
    // A recomputed tensor goes by the name of the first.
    const TensorId origin = variant.rewritten.origins[buffer.tensor];
    message += fmt::format(
        "\n  {}, {} as {}: {}",
        origin >= 0 ? brief.variants.reference().describe(origin) : graph.describe(buffer.tensor),
        type_of(graph[buffer.tensor]), to_string(buffer.layout), format_bytes(bytes_of(graph, buffer)));
  }
  return brief.options.training ? message + advise_on_devices(brief, program.mesh.size()) : message;
}

}  // namespace shardplan
