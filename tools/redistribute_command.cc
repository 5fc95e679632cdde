#include "redistribute_command.h"

#include <CLI/CLI.hpp>

#include <iostream>

#include "redistribute/run.h"

namespace shardplan::cli {

void add_redistribute_command(CLI::App& app) {
  const auto arguments = std::make_shared<RedistributeArguments>();
  CLI::App& command =
      *app.add_subcommand("redistribute", "Plan the steps from one layout of a tensor to another");
  command.footer(R"(Examples:
  shardplan redistribute --shape 16,16,16 --mesh x=4,y=2 --from '[y,-,x]' --to '[-,x.y,-]' --verify
  shardplan redistribute --shape 8192,8192 --mesh dp=4,tp=8 --from '[-,-]+dp+tp' --to '[-,-]'
  shardplan redistribute --shape 96,64 --mesh tp=8 --to-mesh tp=12@8-19 --from '[tp,-]' --to '[tp,-]' --rank 9)");
  const auto option = [&](const char* name, const char* type, auto& value, const char* help) {
    return command.add_option(name, value, help)->type_name(type);
  };

  const std::vector<CLI::Option*> one_problem = {
      option("--shape", "SIZES", arguments->shape,
             "The tensor's shape, such as 16,16,16, or [] for a scalar"),
      option("--mesh", "MESH", arguments->mesh, "Named axes and perhaps ranks: dp=2,tp=4 or tp=8@256-263"),
      option("--from", "LAYOUT", arguments->from,
             "Such as '[dp,-]+tp', or MindSpore's JSON, which needs no mesh"),
      option("--to", "LAYOUT", arguments->to, "The layout to end in"),
      option("--to-mesh", "MESH", arguments->to_mesh,
             "The target's mesh, if it differs; it may have other devices"),
      option("--to-shape", "SIZES", arguments->to_shape,
             "The target's shape, for a row-major reshape on the way")};
  CLI::Option* problems = option("--problems", "FILE", arguments->problems,
                                 "Plan each line of a JSON Lines file, and print a JSON line for each");
  for (CLI::Option* other : one_problem) problems->excludes(other);

  option("--dtype", "TYPE", arguments->dtype, "The type of the elements")->capture_default_str();
  option("--cluster", "NAME|FILE", arguments->cluster,
         "h100, a100, tpu-v5e, tpu-v5p, ascend-910b or a JSON file")
      ->capture_default_str();
  option("--objective", "time|traffic", arguments->objective,
         "Least time on the cluster, or fewest elements received")
      ->capture_default_str();
  option("--for", "portable", arguments->target, "Use only the collectives that every framework has");
  option("--notation", "native|mindspore", arguments->notation, "How to print layouts")
      ->capture_default_str();
  option("--rank", "N", arguments->rank, "Also list this rank's groups, copies, sends and receives");
  option("-o,--output", "FILE.html", arguments->page_file, "Also draw the steps, as one HTML page")
      ->excludes(problems);
  command.add_flag("--verify", arguments->verify,
                   "Run the plan on simulated devices, and check its data and counts");
  command.add_flag("--json", arguments->json, "Print one JSON object");
  command.callback([arguments] { run_redistribute(*arguments, std::cout); });
}

}  // namespace shardplan::cli
