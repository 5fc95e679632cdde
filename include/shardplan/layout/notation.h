#pragma once

#include "shardplan/layout/tensor_layout.h"

namespace shardplan {

// Reads "[dp,3.tp:256]+ep", or MindSpore's {"device_matrix": [2,4], "tensor_map": [1,-1]}.
// Only the second form can do without a mesh.
TensorLayout parse_layout(std::string_view text, const Shape& shape, const std::optional<Mesh>& mesh);

// The mesh of a layout in MindSpore's form, and nothing for any other text.
std::optional<Mesh> mesh_within(std::string_view text);

enum class Notation : uint8_t { kNative, kMindSpore };

// Text that parses back to the same layout. MindSpore's form is used where the layout has one.
std::string to_string(const TensorLayout& layout, Notation notation = Notation::kNative);
// "dp.tp", "tp/2" or "rank%3"
std::string to_string(std::span<const DeviceAxis> axes, const Mesh& mesh);

}  // namespace shardplan
