#pragma once

#include <optional>
#include <string>
#include <vector>

namespace shardplan::cli {

// The flags of `shardplan plan` and `shardplan run`, as typed.
struct PlanArguments {
  std::string file;
  std::optional<std::string> devices;
  std::optional<std::string> mesh;
  std::optional<std::string> cluster;
  std::optional<std::string> memory;
  std::vector<std::string> dims;
  std::vector<std::string> pins;
  std::optional<std::string> strategy;
  std::string search = "auto";
  std::string seed = "0";
  std::optional<double> time_limit;
  std::optional<std::string> target;
  std::vector<std::string> explain;

  bool train = false;
  std::optional<std::string> loss;
  std::optional<std::string> optimizer;
  std::optional<double> learning_rate;
  std::optional<std::string> accumulate;
  std::vector<std::string> freeze;
  std::string recompute = "auto";
  std::optional<std::string> recipe;
  std::optional<std::string> overlap;
  bool eager = false;
  // Those of the above that were given and would change a plan, and those of them that need --train.
  std::vector<std::string> planning_flags;
  std::vector<std::string> training_flags;

  std::vector<std::string> inputs;
  std::optional<std::string> plan_file;
  std::optional<std::string> output_dir;
  std::optional<std::string> steps;
  std::optional<std::string> trace_file;
  std::optional<std::string> repeat;
  std::optional<std::string> threads;
  std::optional<std::string> message_limit;
  bool verify = false;
  bool unfolded = false;
  bool json = false;
  std::string notation = "native";
};

}  // namespace shardplan::cli
