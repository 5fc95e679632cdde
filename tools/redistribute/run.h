#pragma once

#include <iosfwd>
#include <optional>
#include <string>

namespace shardplan::cli {

// The flags of `shardplan redistribute`, as typed.
struct RedistributeArguments {
  std::optional<std::string> shape;
  std::optional<std::string> mesh;
  std::optional<std::string> from;
  std::optional<std::string> to;
  std::optional<std::string> to_mesh;
  std::optional<std::string> to_shape;
  std::optional<std::string> problems;
  std::string dtype = "float32";
  std::string cluster = "h100";
  std::string objective = "time";
  std::optional<std::string> target;
  std::string notation = "native";
  std::optional<std::string> rank;
  std::optional<std::string> page_file;
  bool verify = false;
  bool json = false;
};

void run_redistribute(const RedistributeArguments& arguments, std::ostream& out);

}  // namespace shardplan::cli
