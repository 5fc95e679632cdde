#include "calibrate_command.h"

#include <fmt/format.h>

#include "calibrate/calibrate.h"
#include "cli/output_files.h"

namespace shardplan::cli {

void calibrate_command(const std::optional<std::string>& file) {
  World& world = join_world();
  const std::string json = calibrate(world).to_json() + '\n';
  if (!world.leads()) return;
  fmt::print("{}", json);
  if (file) write_whole(*file, json);
}

}  // namespace shardplan::cli
