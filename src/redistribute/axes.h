// Sets of device axes.
#pragma once

#include "shardplan/layout/tensor_layout.h"

namespace shardplan {

// The axes that split a dimension, joined where adjacent.
std::vector<DeviceAxis> split_axes(const TensorLayout& layout);
// What is left of the `whole`, or nothing if `part` is not a part of it.
std::optional<std::vector<DeviceAxis>> without(std::vector<DeviceAxis> whole,
                                               std::span<const DeviceAxis> part);

// Where a position stands in group_of(position, axes), and the inverse for the group of position 0.
int64_t index_in_group(int64_t position, std::span<const DeviceAxis> axes);
int64_t position_in_group(int64_t index, std::span<const DeviceAxis> axes);

}  // namespace shardplan
