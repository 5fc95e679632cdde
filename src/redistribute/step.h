#pragma once

#include "shardplan/redistribute/redistribute.h"

namespace shardplan {

// Throws Error unless the layouts are of as many elements.
void require_same_elements(const TensorLayout& from, const TensorLayout& to);
// Whether each device's tile in `inner` lies within its tile in `outer`.
bool covers(const TensorLayout& outer, const TensorLayout& inner);

// A slice may start a pending reduction. Only the devices at coordinate 0 of these axes then keep their
// values.
std::vector<DeviceAxis> identity_axes(const Step& slice);

}  // namespace shardplan
