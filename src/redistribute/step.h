#pragma once

#include "shardplan/redistribute/redistribute.h"

namespace shardplan {

// What the busiest sender of a permute or an exchange sends can take a walk over all devices, which also
// checks a permute's tiles. The time does not depend on it.
enum class Measure : uint8_t { kEverything, kTimeOnly };

Step make_step(StepKind kind, TensorLayout from, TensorLayout to, const RedistributeOptions& options,
               Measure measure);
Redistribution redistribute(const TensorLayout& from, const TensorLayout& to,
                            const RedistributeOptions& options, Measure measure);

// Throws Error unless the layouts are of as many elements.
void require_same_elements(const TensorLayout& from, const TensorLayout& to);
// Whether each device's tile in `inner` lies within its tile in `outer`.
bool covers(const TensorLayout& outer, const TensorLayout& inner);

// A slice may start a pending reduction. Only the devices at coordinate 0 of these axes then keep their
// values.
std::vector<DeviceAxis> identity_axes(const Step& slice);

}  // namespace shardplan
