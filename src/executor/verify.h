#pragma once

#include "executor/world.h"
#include "shardplan/executor/executor.h"

namespace shardplan {

// For the leader, while the other processes serve its audits.
std::optional<std::string> verify(const Plan& plan, const Values& sources, const RunResult& run,
                                  World& world);

}  // namespace shardplan
