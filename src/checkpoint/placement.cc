#include "checkpoint/placement.h"

#include <algorithm>

#include "common/fail.h"
#include "shardplan/layout/notation.h"

namespace shardplan {

Placement::Placement(std::vector<TensorLayout> parts, int dim)
    : parts_(std::move(parts)), dim_(parts_.size() > 1 ? dim : 0) {
  for (const TensorLayout& part : parts_) {
    if (!part.pending().empty()) {
      fail("{} has a pending reduction, and resharding only copies bits", to_string(part));
    }
    for (int other = 0; other < std::ssize(part.dims()); ++other) {
      if (other == dim_ || part.dims()[other] == parts_.front().dims()[other]) continue;
      fail("the parts {} and {} may only differ on dimension {}", to_string(parts_.front()), to_string(part),
           dim_);
    }
  }
}

Shape Placement::shape() const {
  Shape shape = parts_.front().shape();
  for (size_t i = 1; i < parts_.size(); ++i) shape[dim_] += parts_[i].shape()[dim_];
  return shape;
}

Shape Placement::shape_at(int64_t position) const {
  Shape shape = parts_.front().shape_at(position);
  for (size_t i = 1; i < parts_.size(); ++i) shape[dim_] += parts_[i].dims()[dim_].local_extent(position);
  return shape;
}

std::vector<Split> Placement::splits_of(int dim) const {
  std::vector<Split> splits = {parts_.front().dims()[dim]};
  for (size_t i = 1; dim == dim_ && i < parts_.size(); ++i) splits.push_back(parts_[i].dims()[dim]);
  return splits;
}

bool Placement::has_copies() const {
  return std::ranges::any_of(
      parts_, [](const TensorLayout& part) { return group_size(part.used_axes()) < part.mesh().size(); });
}

int64_t first_alike(int64_t position, std::span<const DeviceAxis> axes) {
  int64_t first = 0;
  for (const DeviceAxis& axis : axes) first += axis.coordinate(position) * axis.stride;
  return first;
}

std::string to_string(const Placement& placement) {
  std::string text;
  for (const TensorLayout& part : placement.parts()) text += (text.empty() ? "" : ", ") + to_string(part);
  return text + " on " + to_string(placement.mesh());
}

}  // namespace shardplan
