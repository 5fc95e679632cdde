#include "layout_command.h"

#include <fmt/format.h>

#include "cli/arguments.h"
#include "shardplan/report/report.h"

namespace shardplan::cli {

void layout_command(const LayoutArguments& arguments) {
  const Notation notation = parse_notation(arguments.notation);
  const auto mesh = arguments.mesh ? std::optional(Mesh::parse(*arguments.mesh)) : std::nullopt;
  const TensorLayout layout = parse_layout(arguments.layout, parse_shape("--shape", arguments.shape), mesh);
  fmt::print("{}", arguments.json ? layout_json(layout, notation) : layout_text(layout, notation));
}

}  // namespace shardplan::cli
