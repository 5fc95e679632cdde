#pragma once

#include "common/json_line.h"
#include "shardplan/program/plan.h"

namespace shardplan {

// All of `plan_json` but its layouts and its communication step by step.
SortedJson totals_json(const Plan& plan, const Forecast& forecast);

}  // namespace shardplan
