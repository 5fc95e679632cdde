#pragma once

#include "shardplan/executor/executor.h"

namespace shardplan {

// Runs the plan again, and checks each instruction against the unsharded op on the very inputs that the
// devices had, so that no error is carried from one to the next. Throws Failure at the first that is wrong.
void audit(const Plan& plan, const Values& sources, const RunResult& earlier);

}  // namespace shardplan
