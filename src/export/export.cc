#include "common/fail.h"
#include "export/exporters.h"
#include "export/json_text.h"

namespace shardplan {

Json export_json(const Plan& plan, Target target) {
  if (target == Target::kDTensor) return export_dtensor(plan);
  if (target == Target::kJax) return export_jax(plan);
  fail("there is no file for the target '{}': export to mindspore, dtensor or jax", name_of(target));
}

Export export_plan(const Plan& plan, Target target, std::string_view file_name) {
  if (target == Target::kMindSpore) return export_mindspore(plan, file_name.ends_with(".json"));
  const Json json = export_json(plan, target);
  return {json_text(json), json["not_carried"]};
}

}  // namespace shardplan
