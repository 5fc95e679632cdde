#pragma once

#include "cli/plan_arguments.h"

namespace shardplan::cli {

void plan_command(const PlanArguments& arguments);

}  // namespace shardplan::cli
