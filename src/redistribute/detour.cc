#include "redistribute/detour.h"

#include <algorithm>

#include "redistribute/axes.h"
#include "redistribute/step.h"

namespace shardplan {
namespace {

// Measuring the parts takes the square of this in time.
constexpr int64_t kMostWays = 1024;

int64_t smallest_block(const Split& dim) { return dim.is_whole() ? dim.extent() : dim.digits().back().block; }

// With the axes that held copies splitting the largest blocks further.
TensorLayout without_copies(const TensorLayout& layout) {
  std::vector<Split> dims = layout.dims();
  const auto copies = without({{1, layout.mesh().size()}}, split_axes(layout));
  for (const DeviceAxis& axis : copies.value_or(std::vector<DeviceAxis>())) {
    Split& dim = *std::ranges::max_element(dims, {}, smallest_block);
    std::vector<Digit> digits = dim.digits();
    digits.push_back({ceil_div(smallest_block(dim), axis.count), axis});
    dim = Split(dim.extent(), digits);
  }
  return {layout.mesh(), std::move(dims)};
}

TensorLayout dealt_in_turn(const TensorLayout& layout) {
  std::vector<Split> dims;
  for (const Split& dim : layout.dims()) {
    const std::vector<DeviceAxis> axes = dim.axes();
    std::vector<Digit> digits = {{group_size(axes)}};
    append_digits(digits, axes, 1, group_size(axes));
    dims.emplace_back(dim.extent(), digits);
  }
  return {layout.mesh(), std::move(dims)};
}

bool is_measurable(const TensorLayout& layout) {
  return std::ranges::all_of(layout.dims(),
                             [](const Split& dim) { return group_size(dim.axes()) <= kMostWays; });
}

}  // namespace

std::vector<Step> detour_by_dealing(const TensorLayout& from, const TensorLayout& to,
                                    const RedistributeOptions& options) {
  std::vector<Step> steps;
  if (!from.mesh().same_devices(to.mesh()) || from.shape().empty() || to.shape().empty()) return steps;
  const TensorLayout first = without_copies(from), last = without_copies(to);
  if (!is_measurable(first) || !is_measurable(last)) return steps;
  const auto go = [&](StepKind kind, const TensorLayout& next) {
    const TensorLayout& now = steps.empty() ? from : steps.back().to;
    if (now == next) return;
    const bool in_place = kind != StepKind::kAllReduce && covers(now, next);
    steps.push_back(make_step(in_place ? StepKind::kSlice : kind, now, next, options));
  };
  go(StepKind::kAllReduce, from.merged());
  go(StepKind::kSlice, first);
  go(StepKind::kAllToAll, dealt_in_turn(first));
  go(StepKind::kAllToAll, last);
  go(StepKind::kAllGather, to.merged());
  go(StepKind::kSlice, to);
  return steps;
}

}  // namespace shardplan
