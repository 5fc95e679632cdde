#include "export_command.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "cli/output_files.h"
#include "cli/stored_plan.h"
#include "common/json_line.h"
#include "shardplan/export/export.h"

namespace shardplan::cli {
namespace {

struct ExportArguments {
  std::string plan_file;
  std::string target;
  std::string output;
  bool json = false;
};

void export_command(const ExportArguments& arguments) {
  const Target target = parse_target(arguments.target);
  const Plan plan = read_stored_plan(arguments.plan_file, arguments.output);
  const Export made = export_plan(plan, target, arguments.output);
  write_whole(arguments.output, made.bytes);
  if (arguments.json) {
    const nlohmann::json json = {
        {"target", name_of(target)}, {"file", arguments.output}, {"not_carried", made.not_carried}};
    fmt::print("{}\n", json_line(json));
    return;
  }
  fmt::print("Wrote {} for {}.{}\n", arguments.output, name_of(target),
             made.not_carried.empty() ? "" : " It does not carry:");
  for (const std::string& phrase : made.not_carried) fmt::print("  - {}\n", phrase);
}

}  // namespace

void add_export_command(CLI::App& app) {
  const auto arguments = std::make_shared<ExportArguments>();
  CLI::App& command = *app.add_subcommand("export", "Write a plan's layouts for MindSpore, DTensor or JAX");
  command.add_option("PLAN", arguments->plan_file, "A plan file")->type_name("FILE")->required();
  command.add_option("--to", arguments->target, "The framework")
      ->type_name("mindspore|dtensor|jax")
      ->required();
  command
      .add_option("-o,--output", arguments->output, "JSON; for MindSpore, protobuf unless it ends in .json")
      ->type_name("FILE")
      ->required();
  command.add_flag("--json", arguments->json, "Print one JSON object");
  command.footer(R"(No layout is approximated. Plan with --for to keep to those that the framework has.

Example:
  shardplan plan model.onnx --devices 8 --for jax -o model.plan
  shardplan export model.plan --to jax -o shardings.json)");
  command.callback([arguments] { export_command(*arguments); });
}

}  // namespace shardplan::cli
