#include "plan_command.h"

#include "arguments.h"
#include "common/fail.h"
#include "executor/sources.h"
#include "output_files.h"
#include "planning.h"
#include "shardplan/report/report.h"

namespace shardplan::cli {

void plan_command(const PlanArguments& arguments) {
  const Notation notation = parse_notation(arguments.notation);
  std::error_code error;
  if (arguments.plan_file && std::filesystem::equivalent(arguments.file, *arguments.plan_file, error)) {
    fail("-o {} would overwrite the file being planned", *arguments.plan_file);
  }
  const NamedSupplies inputs = open_inputs(arguments);
  const Plan made = make_or_read_plan(arguments, inputs, false);
  require_suitable(made.imported, inputs);
  if (arguments.plan_file) {
    OutputFiles files;
    files.add(*arguments.plan_file, {serialize_plan(made)});
    files.commit();
  }
  fmt::print("{}",
             arguments.json ? plan_json(made, notation) : plan_text(made, notation, arguments.unfolded));
}

}  // namespace shardplan::cli
