#pragma once

#include "executor/world.h"
#include "shardplan/executor/executor.h"

namespace shardplan {

// Runs the plan again, and checks each instruction against the unsharded op on the very inputs that the
// devices had, so that no error is carried from one to the next. Throws Failure at the first that is wrong.
//
// It runs in the same world, whose sums round as they did before. The leader calls it, and the other
// processes serve it until they are dismissed.
void audit(const Plan& plan, const Values& sources, const RunResult& earlier, World& world);
void serve_audits(const Plan& plan, World& world);
void dismiss_auditors(World& world);

}  // namespace shardplan
