#include "report_command.h"

#include <fmt/format.h>

#include "cli/output_files.h"
#include "cli/stored_plan.h"
#include "common/json_line.h"
#include "shardplan/report/html.h"

namespace shardplan::cli {

void report_command(const ReportArguments& arguments) {
  const std::string page = plan_html(read_stored_plan(arguments.plan_file, arguments.page_file));
  write_whole(arguments.page_file, page);
  if (arguments.json) fmt::print("{}\n", json_line({{"file", arguments.page_file}, {"bytes", page.size()}}));
}

}  // namespace shardplan::cli
