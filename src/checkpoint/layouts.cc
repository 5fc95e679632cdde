#include "checkpoint/layouts.h"

#include <array>

#include "common/fail.h"

namespace shardplan {

Placement LayoutRule::place(const Shape& whole) const {
  if (shape && *shape != whole) {
    fail("its layout is for the shape {}, not {}", to_string(*shape), to_string(whole));
  }
  if (part_sizes.empty()) return Placement({layout(0, whole)});
  const int along = normalize_axis(dim, whole.size());
  std::vector<TensorLayout> parts;
  Shape part_shape = whole;
  int64_t total = 0;
  for (const int64_t size : part_sizes) {
    part_shape[along] = size;
    parts.push_back(layout(parts.size(), part_shape));
    total = checked_add(total, size);
  }
  if (total != whole[along]) {
    fail("its parts add up to {}, but dimension {} of {} is {}", total, along, to_string(whole),
         whole[along]);
  }
  return Placement(std::move(parts), along);
}

std::vector<std::vector<DeviceAxis>> LayoutRule::axes(size_t dims) const {
  // A layout keeps its axes even where they have only one index to share.
  const TensorLayout probe = layout(0, Shape(dims, must_divide ? mesh.size() : 1));
  std::vector<std::vector<DeviceAxis>> axes;
  axes.reserve(dims);
  for (const Split& split : probe.dims()) axes.push_back(split.axes());
  return axes;
}

std::optional<std::string> parameter_of_state(std::string_view name) {
  constexpr std::array<std::string_view, 6> kPrefixes = {"adam_m.",  "adam_v.",  "moment1.",
                                                         "moment2.", "moments.", "accu_grads."};
  constexpr std::array<std::string_view, 7> kSuffixes = {
      ".exp_avg", ".exp_avg_sq", ".max_exp_avg_sq", ".momentum_buffer", ":m", ":v", ":master"};
  for (const std::string_view prefix : kPrefixes) {
    if (name.starts_with(prefix)) return std::string(name.substr(prefix.size()));
  }
  for (const std::string_view folder : {"optimizer.", "state."}) {
    if (name.starts_with(folder)) name.remove_prefix(folder.size());
  }
  for (const std::string_view suffix : kSuffixes) {
    if (name.ends_with(suffix)) return std::string(name.substr(0, name.size() - suffix.size()));
  }
  return std::nullopt;
}

}  // namespace shardplan
