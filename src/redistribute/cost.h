// What a step costs, by the one measure that planning, steps and the executor share.
#pragma once

#include "redistribute/grid.h"
#include "shardplan/redistribute/redistribute.h"

#include <map>

namespace shardplan {

// The elements that each device receives in a collective over `group` devices. The `part` is the largest
// message of an all-gather, reduce-scatter or all-to-all, to which the others are padded, or an all-reduce's
// tile.
int64_t collective_received(StepKind kind, int64_t group, int64_t part);

// Turns elements into seconds, for the steps between two meshes.
class Timer {
 public:
  Timer(const RedistributeOptions& options, const Mesh& from, const Mesh& to);

  // Whether any two of the devices are further apart than the innermost level.
  bool is_layered() const { return everyone_.outermost > 0; }
  const Reach& everyone() const { return everyone_; }
  Reach reach(Side side, const std::vector<DeviceAxis>& axes);

  double local_seconds(int64_t elements) const;
  double seconds(StepKind kind, const Reach& reach, int64_t received) const;
  // A permute or an exchange from `a` to `b`, which is also slow if few devices must serve many.
  double seconds(StepKind kind, const Reach& reach, int64_t received, const Grid& grid, const State& a,
                 const State& b) const;

 private:
  const Cluster& cluster_;
  double element_bytes_;
  std::array<const Mesh*, 2> meshes_;
  Reach everyone_;
  // With a rank list, finding a reach takes a pass over the devices.
  std::map<std::pair<Side, std::vector<DeviceAxis>>, Reach> known_;
};

}  // namespace shardplan
