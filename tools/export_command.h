#pragma once

namespace CLI {
class App;
}

namespace shardplan::cli {

// Adds `shardplan export`. Its callback throws Error on bad input, or a layout that the target lacks.
void add_export_command(CLI::App& app);

}  // namespace shardplan::cli
