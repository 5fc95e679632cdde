#pragma once

#include "shardplan/layout/notation.h"
#include "shardplan/redistribute/redistribute.h"

namespace shardplan::cli {

// A plan, and all that is printed with it.
struct RedistributionReport {
  const TensorLayout& from;
  const TensorLayout& to;
  const Redistribution& plan;
  const RedistributeOptions& options;
  const Cluster& cluster;
  DType dtype;
  Notation notation;
  std::optional<int64_t> rank;
  double plan_microseconds;
  bool verified;
};

std::string report_as_text(const RedistributionReport& report);
// One line. `id` is JSON text, or empty for none.
std::string report_as_json(const RedistributionReport& report, const std::string& id);

}  // namespace shardplan::cli
