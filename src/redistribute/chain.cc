#include "redistribute/chain.h"

namespace shardplan {
namespace {

// The smallest minor part of `axis` that can number so many blocks.
int64_t count_needed(DeviceAxis axis, int64_t blocks) {
  int64_t parts = axis.count / blocks;
  while (axis.count % parts != 0) --parts;
  return axis.count / parts;
}

}  // namespace

StepChain::StepChain(const TensorLayout& layout, bool by_dimension)
    : layout(&layout), elements(element_count(layout.shape())), even(layout.is_even()) {
  int64_t outer = elements;
  const auto add = [&](int64_t block, DeviceAxis axis) {
    const int64_t blocks = ceil_div(outer, block);
    const int64_t count = axis.stride == 0 || axis.count == blocks ? blocks : count_needed(axis, blocks);
    if (axis.stride != 0 && count < axis.count) idle.push_back({axis.stride * count, axis.count / count});
    if (blocks == 1) return;
    digits.push_back({block, {axis.stride, count}});
    outer = block;
  };
  const auto add_dimension = [&](const Split& dim) {
    const int64_t stride = outer / dim.extent();
    for (const Digit& digit : dim.digits()) add(digit.block * stride, digit.axis);
    add(stride, {0, 0});
  };
  if (elements == 0) return;
  digits.reserve(2 * layout.dims().size() + 2);
  if (by_dimension) {
    for (const Split& dim : layout.dims()) add_dimension(dim);
  } else {
    add_dimension(layout.flattened());
  }
}

}  // namespace shardplan
