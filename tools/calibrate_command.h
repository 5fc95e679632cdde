#pragma once

#include <optional>
#include <string>

namespace shardplan::cli {

// Prints the cluster, and writes it to the file if there is one.
void calibrate_command(const std::optional<std::string>& file);

}  // namespace shardplan::cli
