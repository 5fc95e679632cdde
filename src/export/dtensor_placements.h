// A layout in DTensor's terms: one placement for each axis of the mesh.
//
// DTensor takes the axes in order, and each cuts what those before it have left. Shard makes as many chunks
// as there are devices. _StridedShard first makes `split_factor` chunks, and deals out each on its own.
#pragma once

#include "export/cuts.h"
#include "shardplan/layout/tensor_layout.h"

namespace shardplan {

struct AxisPlacement {
  enum class Kind : uint8_t { kReplicate, kShard, kPartial };
  Kind kind = Kind::kReplicate;
  size_t dim = 0;
  int64_t split_factor = 1;
};

// The placements that give each device exactly its part, on the layout's mesh with these cuts, if any do.
std::optional<std::vector<AxisPlacement>> placements_of(const TensorLayout& layout, const Cuts& cuts);
// Those of the layout's mesh, and as few more as it needs.
std::optional<Cuts> cuts_for(const TensorLayout& layout);

std::optional<std::string> why_dtensor_cannot(const TensorLayout& layout);

}  // namespace shardplan
