#pragma once

#include "shardplan/program/plan.h"

namespace shardplan {

// Small plans for the whole mesh, each with one kind of kernel at one size.
std::vector<Plan> kernel_probes(const Mesh& mesh);
// The same for the collectives along one of its axes.
std::vector<Plan> collective_probes(const Mesh& mesh, const std::string& axis);

}  // namespace shardplan
