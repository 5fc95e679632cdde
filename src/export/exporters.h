#pragma once

#include "shardplan/export/export.h"

namespace shardplan {

Export export_dtensor(const Plan& plan);
Export export_jax(const Plan& plan);
Export export_mindspore(const Plan& plan, bool as_json);

}  // namespace shardplan
