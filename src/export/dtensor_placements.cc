#include "export/dtensor_placements.h"

#include <algorithm>
#include <variant>

#include "common/fail.h"

namespace shardplan {
namespace {

using Ranges = std::vector<Range>;

// One axis of the mesh that splits a dimension.
struct Cutter {
  DeviceAxis axis;
  int64_t split_factor = 1;
};

bool lies_within(DeviceAxis part, DeviceAxis whole) {
  return part.count > 1 && part.stride >= whole.stride && part.span() <= whole.span();
}

std::vector<DeviceAxis> axes_of(const Mesh& mesh) {
  std::vector<DeviceAxis> axes;
  axes.reserve(mesh.axes().size());
  for (const Mesh::Axis& axis : mesh.axes()) axes.push_back(mesh.axis(axis.name));
  return axes;
}

// In the order of the split's digits. An axis strides over the digits before it that are still uncut when its
// turn comes.
std::vector<Cutter> cutters_of(const Split& split, std::span<const DeviceAxis> axes) {
  std::vector<Cutter> cutters;
  int64_t parts = 1;
  for (const Digit& digit : split.digits()) {
    if (digit.is_local()) parts *= digit.axis.count;
    for (const DeviceAxis axis : axes) {
      if (!lies_within(axis, digit.axis)) continue;
      int64_t split_factor = parts;
      for (const Cutter& before : cutters)
        split_factor *= before.axis.stride < axis.stride ? before.axis.count : 1;
      cutters.push_back({axis, split_factor});
    }
  }
  return cutters;
}

// As torch.chunk cuts.
Range chunk(Range whole, int64_t count, int64_t index) {
  return block_of(whole, ceil_div(whole.size(), count), index);
}

// What a device keeps of the indices that it held.
Ranges kept_by(const Cutter& cutter, int64_t position, const Ranges& held) {
  Range all;
  for (const Range range : held) all.end += range.size();
  Ranges kept;
  auto from = held.begin();
  int64_t passed = 0;
  for (int64_t part = 0; part < cutter.split_factor; ++part) {
    Range wanted =
        chunk(chunk(all, cutter.split_factor, part), cutter.axis.count, cutter.axis.coordinate(position));
    while (wanted.size() > 0) {
      while (passed + from->size() <= wanted.begin) passed += (from++)->size();
      const int64_t begin = from->begin + wanted.begin - passed,
                    size = std::min(wanted.size(), from->end - begin);
      if (kept.empty() || kept.back().end != begin) kept.push_back({begin, begin});
      kept.back().end += size;
      wanted.begin += size;
    }
  }
  return kept;
}

bool cuts_alike(const Split& split, std::span<const Cutter> cutters) {
  return std::ranges::all_of(group_of(0, split.axes()), [&](int64_t position) {
    Ranges held = {{0, split.extent()}};
    for (const Cutter& cutter : cutters) held = kept_by(cutter, position, held);
    return held == split.ranges(position);
  });
}

// DTensor slices by the strides, in the mesh's order. But it gathers as if strides only reordered the axes,
// wherever they can mean that.
bool is_exact(const Split& split, std::vector<Cutter> cutters) {
  if (split.is_even()) return true;
  std::vector<Cutter> reordered = cutters;
  for (Cutter& cutter : reordered) cutter.split_factor = 1;
  std::ranges::sort(cutters, std::greater(), &Cutter::axis);
  return cuts_alike(split, cutters) && (!split.is_contiguous() || cuts_alike(split, reordered));
}

// Whether a later axis cuts up the strides of an earlier one.
bool nests_strides(std::span<const Cutter> cutters) {
  return std::ranges::any_of(cutters, [&](const Cutter& cutter) {
    return cutter.split_factor > 1 && cutter.axis != std::ranges::min(cutters, {}, &Cutter::axis).axis;
  });
}

// Or else the reason.
std::variant<std::vector<AxisPlacement>, std::string> place(const TensorLayout& layout, const Cuts& cuts) {
  const std::vector<DeviceAxis> axes = axes_of(cut(layout.mesh(), cuts));
  std::vector<AxisPlacement> placements(axes.size());
  const bool has_parts = !std::ranges::all_of(layout.dims(), &Split::is_contiguous);
  for (size_t dim = 0; dim < layout.dims().size(); ++dim) {
    const std::vector<Cutter> cutters = cutters_of(layout.dims()[dim], axes);
    if (!is_exact(layout.dims()[dim], cutters)) {
      return fmt::format("the blocks of dimension {} are not those that torch.chunk makes{}", dim,
                         cutters.size() > 1 ? ", one axis after the other" : "");
    }
    if (has_parts && nests_strides(cutters))
      return fmt::format(
          "dimension {} would be split again after a _StridedShard, and DTensor gathers that "
          "wrongly in a tensor that is split in parts",
          dim);
    for (const auto& [axis, split_factor] : cutters)
      placements[std::ranges::find(axes, axis) - axes.begin()] = {AxisPlacement::Kind::kShard, dim,
                                                                  split_factor};
  }
  for (const DeviceAxis pending : layout.pending()) {
    if (layout.merge() == Merge::kBits || layout.merge() == Merge::kBest)
      return fmt::format("Partial has no reduction '{}'", name_of(layout.merge()));
    for (size_t index = 0; index < axes.size(); ++index) {
      if (lies_within(axes[index], pending)) placements[index].kind = AxisPlacement::Kind::kPartial;
    }
  }
  return placements;
}

}  // namespace

std::optional<std::vector<AxisPlacement>> placements_of(const TensorLayout& layout, const Cuts& cuts) {
  if (refined(cuts, layout.used_axes()) != cuts) return std::nullopt;
  auto placed = place(layout, cuts);
  auto* placements = std::get_if<std::vector<AxisPlacement>>(&placed);
  return placements != nullptr ? std::optional(std::move(*placements)) : std::nullopt;
}

std::optional<Cuts> cuts_for(const TensorLayout& layout) {
  return refined(*refined({1}, layout.mesh().device_axes()), layout.used_axes());
}

std::optional<std::string> why_dtensor_cannot(const TensorLayout& layout) {
  const std::optional<Cuts> cuts = cuts_for(layout);
  if (!cuts) return "it groups the devices across the axes of the mesh";
  const auto placed = place(layout, *cuts);
  const auto* reason = std::get_if<std::string>(&placed);
  return reason != nullptr ? std::optional(*reason) : std::nullopt;
}

}  // namespace shardplan
