// Layouts as JSON: the list that users write, and the record in each file that we write.
#pragma once

#include "checkpoint/layouts.h"
#include "checkpoint/safetensors.h"

namespace shardplan {

struct PlacedTensor {
  std::string name;
  StoredType type;  // Of the whole.
  Placement placement;
};

// Every tensor of a checkpoint, and the mesh of all its ranks.
struct Contents {
  Mesh mesh;
  std::vector<PlacedTensor> tensors;
};

LayoutRules parse_layout_list(std::string_view json);

std::string record_of(const Contents& contents);
Contents parse_record(std::string_view json);

}  // namespace shardplan
