#pragma once

namespace CLI {
class App;
}

namespace shardplan::cli {

// Adds `shardplan redistribute`. Its callback throws Error on bad input, and Failure if --verify finds a
// mismatch.
void add_redistribute_command(CLI::App& app);

}  // namespace shardplan::cli
