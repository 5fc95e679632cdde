#pragma once

#include "executor/runner.h"

namespace shardplan {

// About the most memory that this process will add to what it has, for a job on these supplies.
double bytes_needed(const Plan& plan, const Supplies& supplies, const World& world, const Job& job);

// Throws Failure if this machine has less than its processes need together.
void require_room(const Plan& plan, const Supplies& supplies, World& world, const Job& job);

}  // namespace shardplan
