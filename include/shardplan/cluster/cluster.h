#pragma once

#include <array>
#include <string>

#include "shardplan/layout/dtype.h"
#include "shardplan/layout/mesh.h"

namespace shardplan {

// One level of links. Each run of `devices` consecutive ranks is joined by it. Rates are what one device
// achieves in one direction, in bytes a second.
struct Level {
  std::string name;
  int64_t devices = 0;  // 0 on the outermost level: any number.
  double bandwidth = 0;
  double latency = 0;          // Seconds per hop.
  double pair_bandwidth = 0;   // When a device talks to one other only.
  double warmup_bytes = 0;     // So many bytes move at half speed.
  double all_reduce_gain = 1;  // An all-reduce overlaps its two halves, or has the switch do the sums.
  double reduce_scatter_gain = 1;
  double all_to_all_gain = 1;

  bool operator==(const Level&) const = default;
};

// How a group of devices lies across the levels.
struct Reach {
  static constexpr int kMaxLevels = 8;
  // How many of the group are joined by each level, up to the outermost that it needs, which joins all.
  std::array<int64_t, kMaxLevels> joined = {1};
  int outermost = 0;

  int64_t size() const { return joined[outermost]; }
};

enum class Pattern : uint8_t {
  kRing,  // An all-gather.
  kAllReduce,
  kAllToAll,
  kPermute,
  kExchange,       // Any point-to-point messages, which must be packed and unpacked.
  kReduceScatter,  // A ring as well.
};

// Devices, the links between them, and how long work on them takes.
struct Cluster {
  // A preset such as "h100", or the path of a JSON file.
  static Cluster load(const std::string& preset_or_path);
  static const std::vector<Cluster>& presets();  // The first is the default.
  static Cluster from_json(std::string_view text);
  std::string to_json() const;

  // The devices that share the fastest links.
  int64_t node_size() const;
  // One kernel on one device, which does `flops` of matrix arithmetic and `operations` on single elements,
  // and reads and writes `bytes`.
  double kernel_seconds(double flops, double bytes, DType dtype, double operations = 0) const;
  double copy_seconds(double bytes) const;

  // Of the groups along `axes`, and of all the devices of two meshes. Both throw Error if the cluster is too
  // small.
  Reach reach(const Mesh& mesh, std::span<const DeviceAxis> axes) const;
  Reach reach(const Mesh& first, const Mesh& second) const;
  // One collective, in which the busiest device receives `bytes`.
  double seconds(Pattern pattern, const Reach& reach, double bytes) const;

  bool operator==(const Cluster&) const = default;

  std::string name;
  int64_t memory_bytes = 0;  // Per device.
  // Peak rates of one device, and the shares of them that kernels achieve.
  double memory_bandwidth = 0;
  double flops16 = 0;
  double flops32 = 0;
  double flops64 = 0;
  // The first so many bytes that a kernel touches move at this rate instead.
  double cache_bytes = 0;
  double cache_bandwidth = 0;
  double packing_bandwidth =
      0;                      // For the parts of a collective that are strided. With 0 they need no packing.
  double operation_rate = 0;  // Element-wise steps a second. With 0 they are free.
  double memory_efficiency = 1;
  double flops_efficiency = 1;
  int64_t matrix_tile = 1;  // Matrix units work on whole tiles of so many rows and columns.
  // Seconds to start one.
  double kernel_latency = 0;
  double collective_latency = 0;
  bool overlaps = true;                  // Collectives can run beside kernels.
  std::vector<Level> levels;             // Innermost first.
  std::vector<std::string> assumptions;  // The figures that have no source.
};

}  // namespace shardplan
