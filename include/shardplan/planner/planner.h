#pragma once

#include <atomic>

#include "shardplan/export/target.h"
#include "shardplan/graph/training.h"
#include "shardplan/program/overlap.h"
#include "shardplan/program/plan.h"

namespace shardplan {

enum class Search : uint8_t {
  kAuto,          // The fastest plan that fits.
  kPropagate,     // The pins spread to the ops around them, as in MindSpore and XLA.
  kDataParallel,  // Ops without a strategy split the inputs' first dimension. MindSpore's semi_auto.
  kRandom,        // Any valid plan, by seed, to test the sharding rules.
};
std::string_view name_of(Search search);
Search parse_search(std::string_view name);

// The ways in which experts shard training by hand.
enum class Recipe : uint8_t { kDdp, kFsdp, kTp, kTpSp, kFsdpTp };
std::string_view name_of(Recipe recipe);
Recipe parse_recipe(std::string_view name);

struct TrainingOptions {
  StepOptions step;
  std::optional<Recompute> recompute;  // By default, whichever gives the fastest plan that fits.
  std::optional<Recipe> recipe;
  Overlap overlap = Overlap::kAll;
};

struct PlanOptions {
  // Either overrides the graph's own mesh. Given only a number of devices, the planner chooses the mesh.
  std::optional<Mesh> mesh;
  std::optional<int64_t> devices;
  std::optional<Cluster> cluster;       // By default h100,
  std::optional<int64_t> memory_bytes;  // and the cluster's memory per device.
  std::vector<Pin> pins;                // These follow the graph's own, and so override them.
  Search search = Search::kAuto;
  uint64_t seed = 0;
  std::optional<double> time_limit_seconds;
  // Set it from anywhere, a signal handler included, to get the best plan so far.
  const std::atomic<bool>* stop = nullptr;
  // Short for `target = Target::kPortable`.
  bool portable = false;
  // Plan a whole training step.
  std::optional<TrainingOptions> training;
  // Tensors and ops, by name, whose runner-up layouts go into the plan's findings.
  std::vector<std::string> explain;
  // Use only the layouts that it can express, and the collectives that every framework has.
  std::optional<Target> target;
};

// Throws Error for bad pins or options, and Failure, with the memory that would do, if no plan fits.
Plan plan(Graph graph, const PlanOptions& options = {});

}  // namespace shardplan
