#include "plan_command.h"

#include <fmt/format.h>

#include "cli/arguments.h"
#include "cli/output_files.h"
#include "cli/planning.h"
#include "executor/sources.h"
#include "shardplan/report/report.h"
#include "shardplan/report/trace.h"

namespace shardplan::cli {

void plan_command(const PlanArguments& arguments) {
  const Notation notation = parse_notation(arguments.notation);

  const NamedSupplies inputs = open_inputs(arguments);
  const Plan made = make_or_read_plan(arguments, inputs, false);
  require_suitable(made.imported, inputs);
  require_separate_files(arguments, made.imported);
  OutputFiles files;
  if (arguments.plan_file) files.add(*arguments.plan_file, {serialize_plan(made)});
  if (arguments.trace_file) files.add(*arguments.trace_file, {predicted_trace(made)});
  files.commit();
  fmt::print("{}",
             arguments.json ? plan_json(made, notation) : plan_text(made, notation, arguments.unfolded));
}

}  // namespace shardplan::cli
