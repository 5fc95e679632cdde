#pragma once

#include "shardplan/layout/notation.h"
#include "shardplan/program/plan.h"

namespace shardplan {

// The ops under a heading, or under one for each pass of a training step. An op's nodes share one line, after
// the collectives that it needs.
std::string listing(const Plan& plan, const Forecast& forecast, Notation notation, bool unfolded);

}  // namespace shardplan
