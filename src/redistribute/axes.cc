#include "redistribute/axes.h"

#include <algorithm>

namespace shardplan {

std::vector<DeviceAxis> split_axes(const TensorLayout& layout) {
  std::vector<DeviceAxis> axes = layout.used_axes();
  axes.resize(axes.size() - layout.pending().size());
  return join_adjacent(std::move(axes));
}

std::optional<std::vector<DeviceAxis>> without(std::vector<DeviceAxis> whole,
                                               std::span<const DeviceAxis> part) {
  whole = join_adjacent(std::move(whole));
  for (const DeviceAxis& axis : part) {
    if (axis.count == 1) continue;
    const auto around = std::ranges::find_if(whole, [&](const DeviceAxis& other) {
      return axis.stride % other.stride == 0 && other.span() % axis.span() == 0;
    });
    if (around == whole.end()) return std::nullopt;
    const DeviceAxis above = {axis.span(), around->span() / axis.span()};
    around->count = axis.stride / around->stride;
    whole.push_back(above);
  }
  return join_adjacent(std::move(whole));
}

int64_t index_in_group(int64_t position, std::span<const DeviceAxis> axes) {
  int64_t index = 0;
  for (const DeviceAxis& axis : axes) index = index * axis.count + axis.coordinate(position);
  return index;
}

int64_t position_in_group(int64_t index, std::span<const DeviceAxis> axes) {
  int64_t position = 0;
  for (auto axis = axes.rbegin(); axis != axes.rend(); index /= axis->count, ++axis) {
    position += index % axis->count * axis->stride;
  }
  return position;
}

}  // namespace shardplan
