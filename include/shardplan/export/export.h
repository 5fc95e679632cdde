// A plan in another framework's terms.
#pragma once

#include "shardplan/export/target.h"
#include "shardplan/program/plan.h"

namespace shardplan {

struct Export {
  std::string bytes;
  // The parts of the plan that the file lacks, each as a phrase.
  std::vector<std::string> not_carried;
};

// DTensor's and JAX's files are JSON. MindSpore's is protobuf, unless `file_name` ends in .json. Throws
// Error, with the tensor and the reason, if the target cannot express a layout that the file must have.
Export export_plan(const Plan& plan, Target target, std::string_view file_name = {});

}  // namespace shardplan
