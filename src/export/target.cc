#include "shardplan/export/target.h"

#include <array>

#include "common/fail.h"
#include "export/dtensor_placements.h"
#include "shardplan/layout/names.h"

namespace shardplan {
namespace {

constexpr std::array<std::string_view, 4> kTargets = {"portable", "mindspore", "dtensor", "jax"};

// JAX and MindSpore both cut each dimension into equal ranges, over any list of axes.
std::optional<std::string> why_not_equal_ranges(const TensorLayout& layout) {
  if (!layout.pending().empty()) return fmt::format("it holds a pending {}", name_of(layout.merge()));
  for (size_t dim = 0; dim < layout.dims().size(); ++dim) {
    const Split& split = layout.dims()[dim];
    if (!split.is_contiguous()) return fmt::format("a device holds several ranges of dimension {}", dim);
    if (!split.is_even()) return fmt::format("dimension {} is split unevenly", dim);
  }
  return std::nullopt;
}

}  // namespace

std::string_view name_of(Target target) { return kTargets[static_cast<size_t>(target)]; }

Target parse_target(std::string_view name) {
  return static_cast<Target>(find_name("target", name, kTargets));
}

std::optional<std::string> why_inexpressible(const TensorLayout& layout, Target target) {
  if (target == Target::kPortable) return std::nullopt;
  if (target == Target::kDTensor) return why_dtensor_cannot(layout);
  if (target == Target::kMindSpore && !layout.mesh().rank_list().empty())
    return "its mesh has a rank list, and a strategy file has none";
  return why_not_equal_ranges(layout);
}

}  // namespace shardplan
