// The time model. docs/clusters.md explains it and compares it with measurements.
#include "shardplan/cluster/cluster.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "common/fail.h"

namespace shardplan {
namespace {

int64_t highest_rank(const Mesh& mesh) {
  return mesh.rank_list().empty() ? mesh.size() - 1 : std::ranges::max(mesh.rank_list());
}

void require_rank(const Cluster& cluster, int64_t rank) {
  const int64_t devices = cluster.levels.back().devices;
  if (devices > 0 && rank >= devices) {
    fail("cluster '{}' has {} devices, so it has no rank {}", cluster.name, devices, rank);
  }
}

bool stays_within(const Mesh& mesh, DeviceAxis axis, int64_t unit) {
  for (int64_t position = 0; position < mesh.size(); ++position) {
    const int64_t first = position - axis.coordinate(position) * axis.stride;
    if (mesh.rank_at(position) / unit != mesh.rank_at(first) / unit) return false;
  }
  return true;
}

// The size of the largest minor part of `axis` whose groups each lie in one run of `unit` ranks.
int64_t count_within(const Mesh& mesh, DeviceAxis axis, int64_t unit) {
  if (mesh.rank_list().empty()) {
    if (mesh.size() <= unit) return axis.count;
    return axis.stride < unit && unit % axis.stride == 0 ? std::gcd(unit / axis.stride, axis.count) : 1;
  }
  int64_t count = std::min(axis.count, unit);
  while (axis.count % count != 0 || !stays_within(mesh, {axis.stride, count}, unit)) --count;
  return count;
}

// `joined_by(unit)` says how many of a group of `size` lie in one run of `unit` ranks.
template <class JoinedBy>
Reach reach_of(const std::vector<Level>& levels, int64_t size, const JoinedBy& joined_by) {
  Reach reach;
  for (;; ++reach.outermost) {
    const bool last = reach.outermost + 1 == std::ssize(levels);
    reach.joined[reach.outermost] = last ? size : joined_by(levels[reach.outermost].devices);
    if (reach.size() == size) return reach;
  }
}

// Direct messages take a tree's depth. Rings give way to a tree, up and down, where that is shorter.
int64_t hops_among(int64_t members, Pattern pattern) {
  const int64_t depth = std::bit_width(static_cast<uint64_t>(members - 1));
  const bool ring =
      pattern == Pattern::kRing || pattern == Pattern::kAllReduce || pattern == Pattern::kReduceScatter;
  return ring ? std::min(members - 1, 2 * depth + 1) : depth;
}

// The more peers a device has, the nearer it comes to the level's full bandwidth.
double wire_seconds(const Level& level, int64_t peers, double bytes) {
  const double time_per_byte = ((peers - 1) * level.pair_bandwidth + level.bandwidth) /
                               (peers * level.pair_bandwidth * level.bandwidth);
  return (bytes + std::min(bytes, level.warmup_bytes)) * time_per_byte;
}

}  // namespace

int64_t Cluster::node_size() const { return levels[0].devices > 0 ? levels[0].devices : Mesh::kMaxDevices; }

double Cluster::kernel_seconds(double flops, double bytes, DType dtype, double operations) const {
  const int64_t width = size_of(dtype);
  const double peak = width == 8 ? flops64 : width == 4 ? flops32 : flops16;
  const double on_elements = operation_rate > 0 ? operations / operation_rate : 0;
  return std::max(kernel_latency + flops / (peak * flops_efficiency) + on_elements, copy_seconds(bytes / 2));
}

double Cluster::copy_seconds(double bytes) const {
  const double cached = cache_bandwidth > 0 ? std::min(2 * bytes, cache_bytes) : 0;
  return kernel_latency + (cached > 0 ? cached / cache_bandwidth : 0) +
         (2 * bytes - cached) / (memory_bandwidth * memory_efficiency);
}

Reach Cluster::reach(const Mesh& mesh, std::span<const DeviceAxis> axes) const {
  require_rank(*this, highest_rank(mesh));
  return reach_of(levels, group_size(axes), [&](int64_t unit) {
    int64_t joined = 1;
    for (const DeviceAxis& axis : axes) joined *= count_within(mesh, axis, unit);
    return joined;
  });
}

Reach Cluster::reach(const Mesh& first, const Mesh& second) const {
  const std::vector<int64_t> ranks = ranks_of_both(first, second);
  const auto bounds = std::ranges::minmax(ranks);
  require_rank(*this, bounds.max);
  return reach_of(levels, std::ssize(ranks), [&](int64_t unit) {
    return bounds.min / unit == bounds.max / unit ? std::ssize(ranks) : 1;
  });
}

double Cluster::seconds(Pattern pattern, const Reach& reach, double bytes) const {
  if (reach.size() == 1) return 0;
  const Level& outermost = levels[reach.outermost];
  if (pattern == Pattern::kPermute) {
    return collective_latency + outermost.latency + wire_seconds(outermost, 1, bytes);
  }
  // The levels carry their shares at the same time. Only in an all-to-all is a share less than everything.
  double latency = 0, wire = 0;
  int64_t inner = 1;
  for (int level = 0; level <= reach.outermost; ++level) {
    const int64_t joined = reach.joined[level];
    if (joined == inner) continue;
    const double share =
        pattern == Pattern::kAllToAll ? static_cast<double>(joined - inner) / (reach.size() - 1) : 1;
    latency += levels[level].latency * hops_among(inner == 1 ? joined : joined / inner, pattern);
    wire = std::max(wire, wire_seconds(levels[level], joined - 1, bytes * share));
    inner = joined;
  }
  if (pattern == Pattern::kAllReduce) {
    return collective_latency + 2 * latency + wire / outermost.all_reduce_gain;
  }
  if (pattern == Pattern::kReduceScatter) wire /= outermost.reduce_scatter_gain;
  if (pattern == Pattern::kAllToAll) wire /= outermost.all_to_all_gain;
  // Half of the packing and unpacking hides behind the messages.
  const double packing = pattern == Pattern::kExchange ? copy_seconds(bytes) : 0;
  return collective_latency + latency + wire + packing;
}

}  // namespace shardplan
