// Frameworks name whole axes, so a mesh is cut finer wherever a layout uses part of one.
#pragma once

#include <set>

#include "shardplan/layout/mesh.h"

namespace shardplan {

// The strides at which the devices are cut into axes, from 1 to their number.
using Cuts = std::set<int64_t>;

// Both, if each cut then divides the next.
std::optional<Cuts> refined(Cuts cuts, std::span<const DeviceAxis> axes);
// The cuts must include the mesh's own. The parts of tp are tp_0, tp_1 and so on, major first.
Mesh cut(const Mesh& mesh, const Cuts& cuts);

}  // namespace shardplan
