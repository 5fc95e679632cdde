// The command line: its flags, its help, and its exit status.
#include <CLI/CLI.hpp>

#include <cstdio>

#include "calibrate_command.h"
#include "executor/world.h"
#include "export_command.h"
#include "layout_command.h"
#include "plan_command.h"
#include "redistribute_command.h"
#include "report_command.h"
#include "reshard_command.h"
#include "run_command.h"
#include "shardplan/error.h"
#include "shardplan/layout/names.h"
#include "solve_command.h"

namespace shardplan::cli {
namespace {

constexpr int kFailed = 1, kBadInput = 2;

template <class Value>
CLI::Option* add(CLI::App& command, const char* name, const char* type, Value& value, const char* help) {
  return command.add_option(name, value, help)->type_name(type);
}

// One value each time that it is given, taken as it is.
CLI::Option* add_repeated(CLI::App& command, const char* name, const char* type,
                          std::vector<std::string>& values, const char* help) {
  return add(command, name, type, values, help)->allow_extra_args(false);
}

void add_printing(CLI::App& command, bool& json, std::string& notation) {
  command.add_flag("--json", json, "Print one JSON object");
  add(command, "--notation", "native|mindspore", notation, "How to print layouts");
}

// Those that only make sense with --train.
std::vector<CLI::Option*> add_training_flags(CLI::App& command, PlanArguments& arguments) {
  return {
      add(command, "--loss", "mse|cross-entropy", arguments.loss,
          "Compare the first output with an input named target"),
      add(command, "--optimizer", "adamw|sgd", arguments.optimizer, "By default, adamw"),
      add(command, "--learning-rate", "RATE", arguments.learning_rate, "By default, 0.001"),
      add(command, "--accumulate", "N", arguments.accumulate,
          "Take the mean gradient of N microbatches, each the size of the graph's inputs"),
      add_repeated(command, "--freeze", "GLOB", arguments.freeze, "Do not train the parameters that match"),
      add(command, "--recompute", "MODE", arguments.recompute, "auto (default), none, selective or full"),
      add(command, "--recipe", "NAME", arguments.recipe, "Follow ddp, fsdp, tp, tp-sp or fsdp-tp"),
      add(command, "--overlap", "all|weights|none", arguments.overlap,
          "Which collectives may run beside compute; by default, all"),
      command.add_flag("--eager", arguments.eager, "Fuse no element-wise ops, as without a compiler")};
}

std::vector<std::string> given_among(const std::vector<CLI::Option*>& options) {
  std::vector<std::string> names;
  for (const CLI::Option* option : options) {
    if (option->count() > 0) names.push_back(option->get_name());
  }
  return names;
}

// `plan` and `run` share most of their flags.
CLI::App& add_planning_command(CLI::App& app, const char* name, const char* help, PlanArguments& arguments,
                               void (*run)(const PlanArguments&)) {
  CLI::App& command = *app.add_subcommand(name, help);
  add(command, "GRAPH", "FILE", arguments.file,
      "A .json spec or an .onnx model, gzipped or not; or a plan file")
      ->required();
  add_repeated(command, "--input", "NAME=FILE.npy", arguments.inputs, "The value of an input or a parameter");
  add(command, "--trace", "FILE", arguments.trace_file,
      "Write each device's timeline in Chrome trace format");
  add_printing(command, arguments.json, arguments.notation);
  std::vector<CLI::Option*> planning = {
      add(command, "--devices", "N", arguments.devices, "How many devices; the planner chooses their mesh"),
      add(command, "--mesh", "MESH", arguments.mesh, "Named axes, major first, such as dp=2,tp=4"),
      add(command, "--cluster", "NAME|FILE", arguments.cluster,
          "h100 (default), a100, tpu-v5e, tpu-v5p, ascend-910b or a JSON file"),
      add(command, "--memory", "SIZE", arguments.memory,
          "Per device, such as 80GiB; by default the cluster's"),
      add_repeated(command, "--dim", "NAME=SIZE", arguments.dims, "The size of a named dimension"),
      add_repeated(command, "--pin", "GLOB=LAYOUT", arguments.pins,
                   "Fix the layout of the tensors that match; the last match wins"),
      add(command, "--strategy", "FILE", arguments.strategy,
          "Pin the parameters as a MindSpore strategy file does"),
      add(command, "--search", "KIND", arguments.search,
          "auto (default), propagate, data-parallel or random"),
      add(command, "--time-limit", "SECONDS", arguments.time_limit, "Settle for the best plan found by then")
          ->check(CLI::NonNegativeNumber.description("")),
      add(command, "--for", "TARGET", arguments.target,
          "Keep to what it can express: portable, mindspore, dtensor or jax"),
      add_repeated(command, "--explain", "NAME", arguments.explain,
                   "Show the runner-up layouts of a tensor or an op, and their costs")};
  for (CLI::Option* option : planning) option->group("Planning");
  planning.push_back(
      command.add_flag("--train", arguments.train, "Plan a whole training step")->group("Training"));
  const std::vector<CLI::Option*> training = add_training_flags(command, arguments);
  for (CLI::Option* option : training) planning.push_back(option->group("Training"));
  add(command, "--seed", "N", arguments.seed, "For --search random, and for values that are not given");
  command.callback([&arguments, planning, training, run] {
    arguments.planning_flags = given_among(planning);
    arguments.training_flags = given_among(training);
    run(arguments);
  });
  return command;
}

void add_plan_and_run(CLI::App& app, PlanArguments& arguments) {
  CLI::App& plan = add_planning_command(app, "plan", "Decide how to split every tensor of a graph", arguments,
                                        plan_command);
  add(plan, "-o,--output", "PLAN", arguments.plan_file, "Write a plan file, which `run` accepts on its own");
  plan.add_flag("--unfold", arguments.unfolded, "List every layer, even those that repeat");
  plan.footer(R"(Examples:
  shardplan plan examples/kmeans.json
  shardplan plan model.onnx --devices 8 --memory 16GiB --dim batch=32 -o model.plan
  shardplan plan model.onnx --mesh dp=2,tp=4 --pin 'input_ids=[dp,-]' --pin '*.c_fc.weight=[-,tp]'
  shardplan plan model.onnx --devices 64 --dim batch=64 --train --loss cross-entropy)");

  CLI::App& run = add_planning_command(
      app, "run", "Plan a graph, or take a plan, and run it on simulated devices or under mpirun", arguments,
      run_command);
  add(run, "--output-dir", "DIR", arguments.output_dir, "Write each output to DIR/NAME.npy");
  add(run, "--steps", "N", arguments.steps, "Take N steps on the same inputs, and print each loss")
      ->group("Training");
  run.add_flag("--verify", arguments.verify, "Also run the graph unsharded, and fail on a mismatch");
  add(run, "--repeat", "N", arguments.repeat, "Run N times in all, and report the median time");
  add(run, "--threads", "N", arguments.threads, "For each process; by default, its share of the cores");
  add(run, "--message-limit", "SIZE", arguments.message_limit,
      "The most that one MPI call carries; by default, 1GiB");
  run.footer(R"(Inputs that are not given get seeded values. Under mpirun, each process is one device.

Examples:
  shardplan run examples/kmeans.json --verify
  shardplan run model.plan --input input_ids=ids.npy --output-dir out
  mpirun -n 8 shardplan run model.plan --verify
  shardplan run model.onnx --devices 4 --train --loss mse --steps 10 --verify)");
}

void add_report(CLI::App& app, ReportArguments& arguments) {
  CLI::App& command = *app.add_subcommand("report", "Draw a plan as one HTML page that needs no network");
  add(command, "PLAN", "FILE", arguments.plan_file, "A plan file, from `plan -o`")->required();
  add(command, "-o,--output", "FILE", arguments.page_file, "The page to write")->required();
  command.add_flag("--json", arguments.json, "Print one JSON object");
  command.footer(R"(Example:
  shardplan plan model.onnx --devices 8 -o model.plan && shardplan report model.plan -o model.html)");
  command.callback([&arguments] { report_command(arguments); });
}

void add_calibrate(CLI::App& app, std::optional<std::string>& file) {
  CLI::App& command =
      *app.add_subcommand("calibrate", "Under mpirun, measure this machine's kernels and links as a cluster");
  add(command, "-o,--output", "FILE", file, "Write the cluster file, for --cluster");
  command.add_flag("--json")->description("The cluster is printed as JSON in any case");
  command.footer(R"(Example:
  mpirun -n 4 shardplan calibrate -o cluster.json)");
  command.callback([&file] { calibrate_command(file); });
}

void add_layout(CLI::App& app, LayoutArguments& arguments) {
  CLI::App& command = *app.add_subcommand("layout", "Draw which ranks hold which block of a tensor");
  add(command, "LAYOUT", "TEXT", arguments.layout,
      "Such as '[dp,-]', or MindSpore's JSON, which needs no mesh")
      ->required();
  add(command, "--shape", "SIZES", arguments.shape, "The tensor's shape, such as 6,8, or [] for a scalar")
      ->required();
  add(command, "--mesh", "MESH", arguments.mesh, "Named axes and perhaps ranks: x=2,y=4 or tp=8@256-263");
  add_printing(command, arguments.json, arguments.notation);
  command.footer(R"(A layout has one entry for each dimension:
  -        whole                      3.tp     three equal parts, each split over tp
  tp       split over tp              tp:256   in blocks of 256
  dp.tp    over both, dp major        tp/2     by part of an axis; also tp%2
After it, +tp says that the devices along tp hold addends of the true value.

Example:
  shardplan layout --shape 6,8 --mesh x=2,y=4 '[x,y]')");
  command.callback([&arguments] { layout_command(arguments); });
}

void add_solve(CLI::App& app, SolveArguments& arguments, int& status) {
  CLI::App& command = *app.add_subcommand("solve", "Choose a strategy for each node of an IOPDDL instance");
  add(command, "INSTANCE", "FILE", arguments.instance, "JSON, gzipped or not")->required();
  add(command, "--time-limit", "SECONDS", arguments.time_limit,
      "Give the best answer found by then, reading included")
      ->check(CLI::NonNegativeNumber.description(""));
  add(command, "--threads", "N", arguments.threads, "By default, one for each core")
      ->check(CLI::NonNegativeNumber.description(""));
  command.add_flag("--json", arguments.json, "Print one JSON object");
  command.footer(
      "Ctrl-C gives the best answer so far. The last line is the contest's answer, such as [0, 2, 1].");
  command.callback([&] { status = solve_command(arguments); });
}

// Under mpirun, only the first process has anything to do, unless the command is for all of them or names a
// rank.
bool is_idle(std::span<char*> arguments) {
  if (launcher_rank().value_or(0) == 0) return false;
  const auto names_rank = [](std::string_view argument) { return argument.starts_with("--rank"); };
  const std::set<std::string_view> for_all = {"run", "calibrate"};
  return arguments.empty() ||
         (!for_all.contains(arguments[0]) && std::ranges::none_of(arguments, names_rank));
}

int run(int argc, char** argv) {
  if (is_idle({argv + 1, argv + argc})) return 0;
  CLI::App app("Plans how to split the tensors of a graph over devices, and proves the plan by running it.",
               "shardplan");
  app.set_version_flag("--version", "shardplan " SHARDPLAN_VERSION);
  app.get_formatter()->column_width(32);
  app.require_subcommand(0, 1);
  app.footer(
      "Exit status: 0 success; 1 no plan fits, a mismatch, or a failure while running; 2 bad usage or "
      "input.");
  PlanArguments plan;
  LayoutArguments layout;
  SolveArguments solve;
  ReportArguments report;
  std::optional<std::string> cluster_file;
  int status = 0;
  add_plan_and_run(app, plan);
  add_export_command(app);
  add_report(app, report);
  add_reshard_command(app);
  add_redistribute_command(app);
  add_layout(app, layout);
  add_solve(app, solve, status);
  add_calibrate(app, cluster_file);
  if (argc > 1 && argv[1][0] != '-') {
    std::vector<std::string_view> commands;
    for (const CLI::App* command : app.get_subcommands({})) commands.push_back(command->get_name());
    find_name("command", argv[1], commands);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (launcher_rank().value_or(0) != 0) return 0;
    return app.exit(error) == 0 ? 0 : kBadInput;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return kBadInput;
  }
  std::cout.flush();
  if (std::fflush(stdout) != 0 || !std::cout) throw Failure("cannot write to standard output");
  current_world().leave();
  return status;
}

int complain(const char* message, int status) {
  World& world = current_world();
  if (!world.simulates()) world.abort(message, status);
  std::fprintf(stderr, "shardplan: %s\n", message);
  return status;
}

// Of the one that is being handled. Returns the exit status.
int report_exception() {
  try {
    throw;
  } catch (const Failure& failure) {
    return complain(failure.what(), kFailed);
  } catch (const Error& error) {
    return complain(error.what(), kBadInput);
  } catch (const std::bad_alloc&) {
    return complain("this machine ran out of memory", kFailed);
  } catch (const std::exception& error) {
    return complain(error.what(), kFailed);
  }
}

}  // namespace
}  // namespace shardplan::cli

int main(int argc, char** argv) {
  using namespace shardplan::cli;
  // A worker thread throws if it cannot start another, and nothing can catch that.
  std::set_terminate([] { std::current_exception() ? std::_Exit(report_exception()) : std::abort(); });
  try {
    return run(argc, argv);
  } catch (const std::exception&) {
    return report_exception();
  }
}
