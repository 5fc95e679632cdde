#include "calibrate/calibrate.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "calibrate/fit.h"
#include "calibrate/probes.h"
#include "common/fail.h"
#include "executor/machine_memory.h"
#include "executor/runner.h"
#include "program/prices.h"

namespace shardplan {
namespace {

// Each probe runs for about so long, within these bounds.
constexpr double kFewestRuns = 4, kMostRuns = 40;
constexpr double kSecondsEach = 0.04;
constexpr int kPasses = 3;

// The processes on each host, which must be as many everywhere, and have consecutive ranks.
int64_t processes_per_host(World& world) {
  const auto count = static_cast<int64_t>(world.sum_on_host(1));
  const int64_t first = world.rank() / count * count, ranks = count * first + count * (count - 1) / 2;
  std::array<int64_t, 3> extremes = {count, -count,
                                     world.sum_on_host(world.rank()) == static_cast<double>(ranks) ? 0 : 1};
  world.maximize(extremes);
  if (extremes[0] != -extremes[1] || extremes[2] != 0)
    fail(
        "calibrate needs as many processes on each host, with consecutive ranks, as mpirun --map-by "
        "ppr:N:node gives");
  return count;
}

double predicted_seconds(const Plan& probe, const Cluster& cluster) {
  Program program = probe.program;
  for (Instruction& instruction : program.instructions) {
    if (Move* move = std::get_if<Move>(&instruction.action))
      move->step = make_step(move->step.kind, move->step.from, move->step.to, {.cluster = &cluster});
  }
  double seconds = 0;
  for (const Price& price : prices_of(probe.graph, program, cluster)) seconds += price.cost.seconds;
  return seconds;
}

// The samples refer to the probes.
std::vector<Sample> measure(const std::vector<Plan>& probes, World& world) {
  std::vector<Sample> samples;
  samples.reserve(probes.size());
  for (const Plan& probe : probes)
    samples.push_back(
        {HUGE_VAL, [&probe](const Cluster& cluster) { return predicted_seconds(probe, cluster); }});
  // Other work on the machine only ever slows a probe, and seldom in every pass.
  for (int pass = 0; pass < kPasses; ++pass) {
    for (size_t i = 0; i < probes.size(); ++i) {
      Runner runner(probes[i], supplies_of(gather_sources(probes[i].imported, {}).values), world);
      // Every process is told the slowest one's time, so they all run it as often.
      RunResult run = runner.run(0);
      runner.repeat(run,
                    static_cast<int64_t>(std::clamp(kSecondsEach / run.seconds, kFewestRuns, kMostRuns)));
      samples[i].seconds = std::min(samples[i].seconds, run.seconds);
    }
  }
  return samples;
}

void note_fit(Cluster& cluster, std::string_view what, size_t count, double factor) {
  cluster.assumptions.push_back(
      fmt::format("fitted to {} {}, with a median error of {:.0f}%", count, what, 100 * (factor - 1)));
}

}  // namespace

Cluster calibrate(World& world) {
  if (world.size() < 2)
    fail("calibrate measures the links between processes, so run it as: mpirun -n 2 shardplan calibrate");
  const int64_t per_host = processes_per_host(world);
  const Mesh mesh({{"network", world.size() / per_host}, {"host", per_host}});
  std::array<int64_t, 1> memory = {-available_memory() / per_host};
  world.maximize(memory);

  // The figures here are only where the fits start.
  Cluster cluster = {.name = "calibrated",
                     .memory_bytes = -memory[0],
                     .memory_bandwidth = 1e10,
                     .flops16 = 1e10,
                     .flops32 = 1e10,
                     .flops64 = 1e10,
                     .cache_bytes = 4e6,
                     .cache_bandwidth = 4e10,
                     .packing_bandwidth = 4e9,
                     .operation_rate = 4e9,
                     .kernel_latency = 1e-6,
                     .collective_latency = 1e-6,
                     .overlaps = false};
  if (per_host > 1) cluster.levels.push_back({"host", per_host, 1e9, 1e-6, 1e9});
  if (per_host < world.size()) cluster.levels.push_back({"network", world.size(), 1e9, 1e-6, 1e9});

  const std::vector<Plan> kernels = kernel_probes(mesh);
  note_fit(cluster, "kernels", kernels.size(),
           fit(cluster,
               {{&cluster.kernel_latency},
                {&cluster.cache_bandwidth},
                {&cluster.memory_bandwidth},
                {&cluster.cache_bytes},
                {&cluster.operation_rate},
                {&cluster.flops16},
                {&cluster.flops32},
                {&cluster.flops64}},
               measure(kernels, world)));
  for (Level& level : cluster.levels) {
    const std::vector<Plan> collectives = collective_probes(mesh, level.name);
    // Groups of one size cannot tell the two bandwidths apart.
    std::vector<Knob> knobs = {{&level.latency},
                               {&level.bandwidth, &level.pair_bandwidth},
                               {&level.all_reduce_gain},
                               {&level.reduce_scatter_gain},
                               {&level.all_to_all_gain}};
    if (&level == cluster.levels.data()) knobs.push_back({&cluster.packing_bandwidth});
    note_fit(cluster, "collectives on the " + level.name, collectives.size(),
             fit(cluster, knobs, measure(collectives, world)));
  }
  return cluster;
}

}  // namespace shardplan
