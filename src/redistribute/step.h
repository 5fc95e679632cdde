#pragma once

#include "shardplan/redistribute/redistribute.h"

namespace shardplan {

// Throws Error unless the layouts are of as many elements.
void require_same_elements(const TensorLayout& from, const TensorLayout& to);
// The kind of the one step between layouts that give each device the same elements.
StepKind kind_in_place(const TensorLayout& from, const TensorLayout& to);

// A slice may start a pending reduction. Only the devices at coordinate 0 of these axes then keep their
// values.
std::vector<DeviceAxis> identity_axes(const Step& slice);

}  // namespace shardplan
