#include "cli/running.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "executor/room.h"
#include "executor/sources.h"

namespace shardplan::cli {
namespace {

bool is_never_finite(const Array& array) {
  const auto is_finite = [&](int64_t first) { return std::isfinite(array.view({}, first).to_doubles()[0]); };
  return array.size() > 0 && std::ranges::none_of(std::views::iota(int64_t{0}, array.size()), is_finite);
}

}  // namespace

std::pair<RunResult, RunRecord> run_plan(
    const Plan& plan, const NamedSupplies& inputs, uint64_t seed, World& world, const Job& job,
    const std::function<void(const std::vector<std::string>&)>& announce) {
  const SuppliedSources sources =
      supply_sources(plan.imported, inputs, seed, world,
                     [&](const Supplies& supplies) { require_room(plan, supplies, world, job); });
  RunRecord record = {.is_simulated = world.simulates(), .verified = job.verifies};
  for (const TensorId id : sources.seeded) record.seeded.push_back(plan.imported[id].name);
  if (announce) announce(record.seeded);

  JobResult result = run_job(plan, sources.supplies, world, job);
  record.magnified = result.magnified.value_or("");
  for (size_t i = 0; job.verifies && i < result.last.outputs.size(); ++i) {
    if (is_never_finite(*result.last.outputs[i]))
      record.never_finite.push_back(output_name(plan.imported, i));
  }
  record.peak_bytes = result.last.peak_bytes;
  record.received_bytes = result.last.received_bytes;
  record.seconds = result.last.seconds;
  record.losses = std::move(result.losses);
  return {std::move(result.last), std::move(record)};
}

const std::string& output_name(const Graph& graph, size_t index) {
  const Tensor& output = graph[graph.outputs()[index]];
  return output.replaces >= 0 ? graph[output.replaces].name : output.name;
}

}  // namespace shardplan::cli
