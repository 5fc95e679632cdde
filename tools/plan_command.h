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
  std::string search = "auto";
  std::string seed = "0";
  std::optional<double> time_limit;
  std::optional<std::string> target;
  // Those of the above that were given and would change a plan.
  std::vector<std::string> planning_flags;

  std::vector<std::string> inputs;
  std::optional<std::string> plan_file;
  std::optional<std::string> output_dir;
  bool verify = false;
  bool unfolded = false;
  bool json = false;
  std::string notation = "native";
};

void plan_command(const PlanArguments& arguments);
void run_command(const PlanArguments& arguments);

}  // namespace shardplan::cli
