#pragma once

#include <optional>
#include <string>

namespace shardplan::cli {

// The flags of `shardplan layout`, as typed.
struct LayoutArguments {
  std::string layout;
  std::string shape;
  std::optional<std::string> mesh;
  std::string notation = "native";
  bool json = false;
};

void layout_command(const LayoutArguments& arguments);

}  // namespace shardplan::cli
