#include "report_command.h"

#include "cli/output_files.h"
#include "cli/stored_plan.h"
#include "shardplan/report/html.h"

namespace shardplan::cli {

void report_command(const ReportArguments& arguments) {
  OutputFiles files;
  files.add(arguments.page_file, {plan_html(read_stored_plan(arguments.plan_file, arguments.page_file))});
  files.commit();
}

}  // namespace shardplan::cli
