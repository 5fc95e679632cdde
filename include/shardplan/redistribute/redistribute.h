#pragma once

#include "shardplan/cluster/cluster.h"
#include "shardplan/layout/tensor_layout.h"

namespace shardplan {

enum class StepKind : uint8_t {
  kSlice,
  kReshape,
  kAllGather,
  kAllToAll,
  kReduceScatter,
  kAllReduce,
  kPermute,
  kExchange
};

// "all-gather"
std::string_view name_of(StepKind kind);
StepKind parse_step_kind(std::string_view name);
constexpr bool communicates(StepKind kind) { return kind > StepKind::kReshape; }

// Of a step that communicates.
Pattern pattern_of(StepKind kind);

enum class Objective : uint8_t { kTime, kTraffic };

struct RedistributeOptions {
  Objective objective = Objective::kTime;
  bool portable = false;  // Without exchanges.
  int64_t element_bytes = 4;
  const Cluster* cluster = nullptr;  // Null: the h100 preset.
};

// Every device turns its buffer in one layout into its buffer in the next. Traffic counts elements.
struct Step {
  StepKind kind = StepKind::kSlice;
  TensorLayout from;
  TensorLayout to;
  // The rest follows from those three.
  std::vector<DeviceAxis> axes;  // Along which devices work together.
  int64_t group = 1;             // How many do.
  int64_t received = 0;          // By the busiest device.
  int64_t sent = 0;
  double seconds = 0;
};

// Throws Error if a step of that kind cannot turn the one layout into the other.
Step make_step(StepKind kind, TensorLayout from, TensorLayout to, const RedistributeOptions& options = {});

struct Redistribution {
  std::vector<Step> steps;  // None if the layouts are equal.
  int64_t received = 0;
  int64_t sent = 0;
  int64_t peak = 0;  // The largest buffer, in elements.
  int64_t collectives = 0;
  double seconds = 0;
};

// The layouts may differ in mesh, devices and shape (a row-major reshape), and either may be pending.
Redistribution redistribute(const TensorLayout& from, const TensorLayout& to,
                            const RedistributeOptions& options = {});

// The `seconds` of redistribute(from[i], to[j]) at [i * to.size() + j], without building steps. All the
// layouts have one shape and one mesh.
std::vector<double> price_table(std::span<const TensorLayout> from, std::span<const TensorLayout> to,
                                const RedistributeOptions& options = {});

}  // namespace shardplan
