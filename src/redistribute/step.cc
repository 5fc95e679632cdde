// Checks a step against its layouts, and measures it.
#include "redistribute/step.h"

#include <algorithm>

#include "common/fail.h"
#include "redistribute/axes.h"
#include "redistribute/cost.h"
#include "redistribute/overlap.h"
#include "redistribute/senders.h"
#include "shardplan/layout/names.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

constexpr std::array<std::string_view, 8> kKindNames = {
    "slice", "reshape", "all-gather", "all-to-all", "reduce-scatter", "all-reduce", "permute", "exchange"};

// The most tiles that any device sends in a permute, or nothing if the two layouts have different tiles.
std::optional<int64_t> most_tiles_sent(const Grid& grid) {
  const TensorLayout &from = grid.end(kSource), &to = grid.end(kTarget);
  if (grid.is_regular()) {
    const int64_t part = grid.largest_part(grid.state(kSource), grid.state(kTarget));
    return part == from.tile_size() && part == to.tile_size() ? std::optional(1) : std::nullopt;
  }
  Overlaps overlaps(from, to);
  const Senders senders(grid);
  std::vector<int64_t> sent(from.mesh().size());
  for (int64_t position = 0; position < to.mesh().size(); ++position) {
    const auto& shares = overlaps.shares_of(position);
    if (shares.empty()) continue;
    const auto [tile, count] = shares[0];
    if (shares.size() > 1 || count != element_count(from.shape_at(tile))) return std::nullopt;
    const Senders::Choice choice = senders.choice_of(position);
    if (tile != choice.own_tile) ++sent[tile + choice.copy];
  }
  return std::ranges::max(sent);
}

class StepMaker {
 public:
  StepMaker(Step& step, const RedistributeOptions& options, Measure measure)
      : step_(step),
        from_(step.from),
        to_(step.to),
        timer_(options, from_.mesh(), to_.mesh()),
        measure_(measure) {}

  void make() {
    if (element_count(from_.shape()) == 0) return local();
    switch (step_.kind) {
      case StepKind::kSlice:
        return slice();
      case StepKind::kReshape:
        require_pending_kept();
        require_same_tiles();
        return local();
      case StepKind::kAllGather:
        require_pending_kept();
        require(same_devices() && covers(to_, from_), "some device's new tile does not contain its old one");
        return collective(without(split_axes(from_), split_axes(to_)), from_.tile_size());
      case StepKind::kAllToAll:
        return all_to_all();
      case StepKind::kReduceScatter:
        require(same_devices() && covers(from_, to_), "some device's new tile is not a part of its old one");
        require(join_adjacent(from_.used_axes()) == join_adjacent(to_.used_axes()),
                "the axes that it reduces must be those that it splits over");
        return collective(reduced_axes(), to_.tile_size());
      case StepKind::kAllReduce:
        require_same_tiles();
        return collective(reduced_axes(), to_.tile_size());
      case StepKind::kPermute:
      case StepKind::kExchange:
        return point_to_point();
    }
  }

 private:
  void require(bool condition, std::string_view otherwise) const {
    if (condition) return;
    fail("no {} turns {} into {}: {}", name_of(step_.kind), to_string(from_), to_string(to_), otherwise);
  }
  bool same_devices() const { return from_.mesh().same_devices(to_.mesh()); }
  void require_pending_kept() const {
    require(from_.pending() == to_.pending() && from_.merge() == to_.merge() &&
                (from_.pending().empty() || same_devices()),
            "it cannot change what is pending");
  }
  void require_same_tiles() const {
    require(same_devices() && covers(from_, to_) && covers(to_, from_),
            "it cannot change what a device holds");
  }
  std::optional<std::vector<DeviceAxis>> reduced_axes() const {
    require(to_.pending().empty() || to_.merge() == from_.merge(), "it cannot change the kind of reduction");
    return without(from_.pending(), to_.pending());
  }

  void local() { step_.seconds = timer_.local_seconds(to_.tile_size()); }

  void slice() {
    require(from_.pending().empty() ||
                (same_devices() && from_.merge() == to_.merge() && without(to_.pending(), from_.pending())),
            "it cannot finish a reduction");
    // Either each tile shrinks, or it grows by identities along axes that split it and are now pending.
    require(covers(from_, to_) ||
                (same_devices() && covers(to_, from_) && without(to_.used_axes(), from_.used_axes())),
            "some device lacks elements of its new tile");
    local();
  }

  void collective(std::optional<std::vector<DeviceAxis>> axes, int64_t part) {
    require(axes.has_value() && !axes->empty(), "it has no axes to work along");
    step_.axes = std::move(axes).value_or(step_.axes);
    step_.group = group_size(step_.axes);
    step_.received = step_.sent = collective_received(step_.kind, step_.group, part);
    step_.seconds = timer_.seconds(step_.kind, timer_.reach(step_.axes), step_.received);
  }

  void all_to_all() {
    require_pending_kept();
    std::vector<DeviceAxis> axes = split_axes(from_);
    require(same_devices() && axes == split_axes(to_), "both layouts must split over the same axes");
    const Comparison comparison(from_, to_);
    const Grid& grid = comparison.grid;
    const State &a = grid.state(kSource), &b = grid.state(kTarget);
    if (grid.common_atoms()) grid.axes_of(grid.crossed(a, b), kSource, axes);
    collective(std::move(axes),
               grid.has_conflict() ? Overlaps(from_, to_).largest_share() : grid.largest_part(a, b));
  }

  int64_t most_sent(const Grid& grid) const {
    if (step_.kind == StepKind::kExchange)
      return grid.is_regular() ? step_.received : Senders(grid).most_sent(grid);
    const auto tiles = most_tiles_sent(grid);
    require(tiles.has_value(), "the tiles are not the same");
    return checked_multiply(tiles.value_or(0), step_.received);
  }

  void point_to_point() {
    require_pending_kept();
    const Comparison comparison(from_, to_);
    const Grid& grid = comparison.grid;
    const State &a = grid.state(kSource), &b = grid.state(kTarget);
    step_.received = comparison.most_missing();
    if (step_.kind == StepKind::kPermute && step_.received > 0) step_.received = from_.tile_size();
    if (measure_ == Measure::kEverything) step_.sent = most_sent(grid);
    if (grid.common_atoms()) {
      grid.axes_of(grid.crossed(a, b), kSource, step_.axes);
    } else {
      step_.axes = {{1, from_.mesh().size()}};
    }
    const Reach reach = grid.common_atoms() ? timer_.reach(step_.axes) : timer_.everyone();
    step_.group = reach.size();
    step_.seconds = timer_.seconds(step_.kind, reach, step_.received, grid, a, b);
  }

  Step& step_;
  const TensorLayout& from_;
  const TensorLayout& to_;
  Timer timer_;
  Measure measure_;
};

}  // namespace

std::string_view name_of(StepKind kind) { return kKindNames[static_cast<size_t>(kind)]; }

StepKind parse_step_kind(std::string_view name) {
  return static_cast<StepKind>(find_name("step", name, kKindNames));
}

void require_same_elements(const TensorLayout& from, const TensorLayout& to) {
  if (element_count(from.shape()) != element_count(to.shape())) {
    fail("shape {} cannot be reshaped to {}", to_string(from.shape()), to_string(to.shape()));
  }
}

bool covers(const TensorLayout& outer, const TensorLayout& inner) {
  return Comparison(outer, inner).most_missing() == 0;
}

std::vector<DeviceAxis> identity_axes(const Step& slice) {
  const TensorLayout &from = slice.from, &to = slice.to;
  if (from.pending() == to.pending() && from.mesh().same_devices(to.mesh())) return {};
  const auto axes =
      covers(from, to) ? without(to.pending(), from.pending()) : without(to.used_axes(), from.used_axes());
  return axes.value_or(std::vector<DeviceAxis>());
}

Step make_step(StepKind kind, TensorLayout from, TensorLayout to, const RedistributeOptions& options) {
  return make_step(kind, std::move(from), std::move(to), options, Measure::kEverything);
}

Step make_step(StepKind kind, TensorLayout from, TensorLayout to, const RedistributeOptions& options,
               Measure measure) {
  require_same_elements(from, to);
  Step step = {kind, std::move(from), std::move(to)};
  StepMaker(step, options, measure).make();
  return step;
}

}  // namespace shardplan
