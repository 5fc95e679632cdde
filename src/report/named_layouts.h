#pragma once

#include "shardplan/program/plan.h"

namespace shardplan {

// Of each tensor that users can name. A training step also has NAME:use and NAME:state for its parameters.
std::map<std::string, TensorLayout> named_layouts(const Plan& plan);

}  // namespace shardplan
