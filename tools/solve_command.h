#pragma once

#include <optional>
#include <string>

namespace shardplan::cli {

struct SolveArguments {
  std::string instance;
  std::optional<double> time_limit;  // Seconds, reading the file included.
  int threads = 0;
  bool json = false;
};

// `shardplan solve`. Returns the exit status, and throws Error on bad input.
int solve_command(const SolveArguments& arguments);

}  // namespace shardplan::cli
