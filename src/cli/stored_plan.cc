#include "cli/stored_plan.h"

#include "cli/output_files.h"
#include "common/read_file.h"

namespace shardplan::cli {

Plan read_stored_plan(const std::string& file, const std::filesystem::path& output) {
  const std::string bytes = read_file(file);
  if (!is_plan_file(bytes)) fail("{} is not a plan file; make one with `shardplan plan -o`", file);
  Plan plan = within(file, [&] { return parse_plan(bytes); });
  require_separate("-o", output, file, "the plan");
  for (const Tensor& tensor : plan.imported.tensors()) {
    if (!tensor.external) continue;
    require_separate("-o", output, std::filesystem::path(tensor.external->folder) / tensor.external->file,
                     "the model's weights");
  }
  return plan;
}

}  // namespace shardplan::cli
