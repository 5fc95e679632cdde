#pragma once

#include <string>

#include "shardplan/layout/dtype.h"
#include "shardplan/layout/mesh.h"

namespace shardplan {

// Devices, the links between them, and how long work on them takes.
struct Cluster {
  // A preset such as "h100", or the path of a JSON file.
  static Cluster load(const std::string& preset_or_path);
  static Cluster from_json(std::string_view text);
  std::string to_json() const;

  // The devices that share the fastest links.
  int64_t node_size() const;
  // One kernel on one device, which does `flops` of matrix arithmetic and reads and writes `bytes`.
  double kernel_seconds(double flops, double bytes, DType dtype) const;
  // Point-to-point messages within the groups along `axes`, in which no device receives over `bytes`.
  double exchange_seconds(const Mesh& mesh, std::span<const DeviceAxis> axes, double bytes) const;

  std::string name;
  int64_t memory_bytes = 0;  // Per device.
};

}  // namespace shardplan
