// The values of flags. Each function throws Error, naming the flag, on text that it cannot read.
#pragma once

#include <string>

#include "shardplan/layout/notation.h"
#include "shardplan/redistribute/redistribute.h"

namespace shardplan::cli {

// 0 or more.
int64_t parse_count(std::string_view flag, std::string_view text);
// "16,16,16", with or without brackets. "[]" is a scalar.
Shape parse_shape(std::string_view flag, std::string_view text);
Notation parse_notation(std::string_view text);
// From --objective, --for, --dtype and --cluster.
RedistributeOptions redistribute_options(std::string_view objective, const std::optional<std::string>& target,
                                         DType dtype, const Cluster* cluster);

}  // namespace shardplan::cli
