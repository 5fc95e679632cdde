#pragma once

#include <string>

namespace shardplan::cli {

struct ReportArguments {
  std::string plan_file;
  std::string page_file;
  bool json = false;
};

void report_command(const ReportArguments& arguments);

}  // namespace shardplan::cli
