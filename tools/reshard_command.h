#pragma once

namespace CLI {
class App;
}

namespace shardplan::cli {

void add_reshard_command(CLI::App& app);

}  // namespace shardplan::cli
