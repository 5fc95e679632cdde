// What a step costs, by the one measure that planning, steps and the executor share.
#pragma once

#include "redistribute/grid.h"
#include "shardplan/redistribute/redistribute.h"

#include <unordered_map>

namespace shardplan {

// The elements that each device receives in a collective over `group` devices. The `part` is the largest
// message of an all-gather, reduce-scatter or all-to-all, to which the others are padded, or an all-reduce's
// tile.
int64_t collective_received(StepKind kind, int64_t group, int64_t part);

// What the time objective minimises. A plan that needs larger buffers must be faster by the square of that
// factor.
constexpr double weighted_seconds(double seconds, double growth) { return seconds * growth * growth; }

// Turns elements into seconds, for the steps between two meshes.
class Timer {
 public:
  Timer(const RedistributeOptions& options, const Mesh& from, const Mesh& to);

  // Whether any two of the devices are further apart than the innermost level.
  bool is_layered() const { return everyone_.outermost > 0; }
  const Reach& everyone() const { return everyone_; }
  Reach reach(std::span<const DeviceAxis> source_axes) const { return cluster_.reach(source_, source_axes); }
  // Remembers its answers for as long as the grids that it is shown have the same atoms.
  void start_on(const Grid& grid);
  const Reach& reach(const Grid& grid, AtomSet atoms, Side side);
  // The atoms whose groups stay inside the levels below this one.
  AtomSet atoms_inside(int level, Side side) const { return inside_[side][level]; }

  // No step that communicates takes less.
  double least_seconds() const { return cluster_.collective_latency; }
  double local_seconds(int64_t elements) const;
  double seconds(StepKind kind, const Reach& reach, int64_t received) const;
  // A permute or an exchange from `a` to `b`, which is also slow if few devices must serve many.
  double seconds(StepKind kind, const Reach& reach, int64_t received, const Grid& grid, const State& a,
                 const State& b) const;

 private:
  const Cluster& cluster_;
  double element_bytes_;
  const Mesh& source_;
  Reach everyone_;
  Reach flat_;
  std::array<std::vector<DeviceAxis>, 2> atoms_;
  std::array<std::unordered_map<AtomSet, Reach>, 2> known_;
  std::array<std::array<AtomSet, Reach::kMaxLevels>, 2> inside_ = {};
  std::vector<DeviceAxis> axes_;  // Scratch.
};

}  // namespace shardplan
