#pragma once

#include "shardplan/layout/tensor_layout.h"

namespace shardplan {

// Where a plan will run. kPortable is any framework, and limits only the collectives.
enum class Target : uint8_t { kPortable, kMindSpore, kDTensor, kJax };

// "mindspore"
std::string_view name_of(Target target);
Target parse_target(std::string_view name);

// Why the target cannot hand a tensor in or out in exactly this layout, or nothing if it can. JAX and
// MindSpore leave no sum pending between ops, so ask about what an op makes as `layout.merged()`.
std::optional<std::string> why_inexpressible(const TensorLayout& layout, Target target);

}  // namespace shardplan
