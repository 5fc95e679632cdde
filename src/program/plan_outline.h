#pragma once

#include "common/read_file.h"
#include "shardplan/program/plan.h"

namespace shardplan {

// The plan in a file, of which `start` has been read already. Large stored values are passed over, so this
// takes little memory however many weights the file holds. Throws as parse_plan does.
Plan read_plan_outline(FileReader& file, std::string start);

}  // namespace shardplan
