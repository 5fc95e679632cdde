#include "reshard_command.h"

#include <fmt/ranges.h>

#include <unistd.h>

#include <CLI/CLI.hpp>

#include <chrono>
#include <iostream>

#include "cli/interrupt.h"
#include "common/fail.h"
#include "common/json_line.h"
#include "common/units.h"
#include "shardplan/checkpoint/reshard.h"

namespace shardplan::cli {
namespace {

using Clock = std::chrono::steady_clock;

struct ReshardArguments {
  std::string source;
  std::string target;
  std::optional<std::string> from;
  std::optional<std::string> to;
  std::optional<int64_t> rank;
  std::string prefix;
  std::vector<std::string> aliases;
  bool json = false;
};

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// One line of the terminal, which is cleared at the end.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (next_ > 0) std::cerr << "\r\033[K";
  }

  void show(int64_t done, int64_t total) {
    constexpr int kWidth = 40;
    constexpr double kInterval = 0.1;
    const double seconds = seconds_since(start_);
    if (seconds < next_ && done < total) return;
    next_ = seconds + kInterval;
    const double share = done < total ? static_cast<double>(done) / static_cast<double>(total) : 1;
    const std::string left = share > 0 ? fmt::format("  {:.0f} s left", seconds / share - seconds) : "";
    std::cerr << fmt::format("\r[{:<{}}] {:3.0f}%{}\033[K",
                             std::string(static_cast<size_t>(share * kWidth), '#'), kWidth, share * 100,
                             left);
  }

 private:
  Clock::time_point start_ = Clock::now();
  double next_ = 0;
};

// While one of these lives, a scheduler's SIGTERM undoes the run as Ctrl-C does.
class TerminationHandler {
 public:
  TerminationHandler() : previous_(std::signal(SIGTERM, [](int) { interrupted = true; })) {}
  TerminationHandler(const TerminationHandler&) = delete;
  TerminationHandler& operator=(const TerminationHandler&) = delete;
  ~TerminationHandler() { std::signal(SIGTERM, previous_); }

 private:
  void (*previous_)(int);
};

Resharded run(const ReshardArguments& arguments) {
  ReshardOptions options{.rank = arguments.rank, .prefix = arguments.prefix, .stop = &interrupted};
  for (const std::string& alias : arguments.aliases) {
    const size_t equals = alias.find('=');
    if (equals == std::string::npos) fail("--alias takes SAVED=NAME, not '{}'", alias);
    options.aliases.push_back({alias.substr(0, equals), alias.substr(equals + 1)});
  }
  if (arguments.from) options.from = read_checkpoint_layouts(*arguments.from);
  if (arguments.to) options.to = read_checkpoint_layouts(*arguments.to);
  ProgressBar bar;
  if (isatty(STDERR_FILENO) != 0)
    options.progress = [&](int64_t done, int64_t total) { bar.show(done, total); };
  const TerminationHandler on_termination;
  const InterruptHandler on_interrupt;
  return reshard(arguments.source, arguments.target, options);
}

void print_json(const Resharded& result, double seconds) {
  const nlohmann::ordered_json json = {
      {"files", std::vector<std::string>(result.files.begin(), result.files.end())},
      {"source_ranks", result.source_ranks},
      {"target_ranks", result.target_ranks},
      {"tensors", result.tensors},
      {"bytes", result.bytes},
      {"seconds", seconds},
      {"unnamed", result.unnamed},
      {"warnings", result.warnings}};
  std::cout << json_line(json) << '\n';
}

void print_text(const Resharded& result, double seconds) {
  constexpr int64_t kListed = 3;
  std::cout << fmt::format("resharded    {}, from {} to {}\n", count_of(result.tensors, "tensor"),
                           count_of(result.source_ranks, "rank"), result.target_ranks);
  const int64_t unnamed = std::ssize(result.unnamed);
  if (unnamed > 0) {
    std::cout << fmt::format("kept whole   {} that --to does not name: {}{}\n", count_of(unnamed, "tensor"),
                             fmt::join(std::span(result.unnamed).first(std::min(unnamed, kListed)), ", "),
                             unnamed > kListed ? ", ..." : "");
  }
  const std::string last = result.files.size() > 1 ? " to " + result.files.back().filename().string() : "";
  std::cout << fmt::format("wrote        {}{}, {} in {}\n", result.files.front().string(), last,
                           format_bytes(result.bytes), format_seconds(seconds));
}

void reshard_command(const ReshardArguments& arguments) {
  const Clock::time_point start = Clock::now();
  const Resharded result = run(arguments);
  for (const std::string& warning : result.warnings) std::cerr << "shardplan: " << warning << '\n';
  (arguments.json ? print_json : print_text)(result, seconds_since(start));
}

}  // namespace

void add_reshard_command(CLI::App& app) {
  const auto arguments = std::make_shared<ReshardArguments>();
  CLI::App& command = *app.add_subcommand("reshard", "Rewrite a safetensors checkpoint for other layouts");
  const auto option = [&](const char* name, const char* type, auto& value, const char* help) {
    return command.add_option(name, value, help)->type_name(type);
  };
  option("SOURCE_DIR", "DIR", arguments->source, "A file for each rank, or an unsharded checkpoint")
      ->required();
  option("TARGET_DIR", "DIR", arguments->target, "Gets rank_N.safetensors, or model.safetensors")->required();
  option("--from", "LAYOUTS", arguments->from, "By default, what the source's files say, or else unsharded");
  option("--to", "LAYOUTS", arguments->to, "By default, unsharded");
  option("--rank", "N", arguments->rank, "Make only this rank's file");
  option("--prefix", "TEXT", arguments->prefix, "Starts names in the layouts, but not in the checkpoint");
  option("--alias", "SAVED=NAME", arguments->aliases, "The layouts' name for a saved tensor; * is any text")
      ->allow_extra_args(false);
  command.add_flag("--json", arguments->json, "Print one JSON object");
  command.footer(R"(LAYOUTS is a plan file, a MindSpore strategy file, or a JSON list such as
  {"mesh": "tp=8", "layouts": {"*.c_attn.weight": "[-,3.tp]", "*.c_proj.weight": "[tp,-]"}}

Examples:
  shardplan reshard gpt2 gpt2-tp8 --to tp8.json
  shardplan reshard gpt2-tp8 gpt2-12 --to model.plan --rank 5
  shardplan reshard ranks merged --from strategy.ckpt)");
  command.callback([arguments] { reshard_command(*arguments); });
}

}  // namespace shardplan::cli
