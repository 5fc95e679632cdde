#pragma once

#include "common/json.h"
#include "shardplan/export/export.h"

namespace shardplan {

Json export_dtensor(const Plan& plan);
Json export_jax(const Plan& plan);
Export export_mindspore(const Plan& plan, bool as_json);

// The content of the file for DTensor or JAX.
Json export_json(const Plan& plan, Target target);

}  // namespace shardplan
