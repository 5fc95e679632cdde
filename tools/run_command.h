#pragma once

#include "plan_command.h"

namespace shardplan::cli {

// On simulated devices, or under mpirun on one device for each process.
void run_command(const PlanArguments& arguments);

}  // namespace shardplan::cli
