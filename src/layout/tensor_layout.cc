#include "shardplan/layout/tensor_layout.h"

#include <algorithm>

#include "common/fail.h"

namespace shardplan {
namespace {

// Calls `visit` on each axis in use, without allocating.
template <class Visit>
void for_each_axis(const std::vector<Split>& dims, const std::vector<DeviceAxis>& pending,
                   const Visit& visit) {
  for (const Split& dim : dims) {
    for (const Digit& digit : dim.digits()) {
      if (!digit.is_local()) visit(digit.axis);
    }
  }
  for (const DeviceAxis& axis : pending) visit(axis);
}

void check_axes(const std::vector<Split>& dims, const std::vector<DeviceAxis>& pending, int64_t devices) {
  for_each_axis(dims, pending, [&](const DeviceAxis& axis) {
    if (axis.stride < 1 || axis.count < 1 || axis.stride > devices / axis.count ||
        devices % axis.span() != 0) {
      fail("an axis of {} devices that lie {} apart does not fit a mesh of {}", axis.count, axis.stride,
           devices);
    }
  });
  for_each_axis(dims, pending, [&](const DeviceAxis& a) {
    for_each_axis(dims, pending, [&](const DeviceAxis& b) {
      if (&a != &b && a.count > 1 && b.count > 1 && a.stride <= b.stride && b.stride % a.span() != 0) {
        fail("it uses a mesh axis twice, or parts of the mesh that overlap");
      }
    });
  });
}

}  // namespace

TensorLayout::TensorLayout(Mesh mesh, std::vector<Split> dims, std::vector<DeviceAxis> pending, Merge merge)
    : mesh_(std::move(mesh)), dims_(std::move(dims)) {
  shape_.reserve(dims_.size());
  for (const Split& dim : dims_) shape_.push_back(dim.extent());
  element_count(shape_);
  check_axes(dims_, pending, mesh_.size());
  pending_ = join_adjacent(std::move(pending));
  if (!pending_.empty()) merge_ = merge;
}

TensorLayout TensorLayout::replicated(Mesh mesh, const Shape& shape) {
  return {std::move(mesh), std::vector<Split>(shape.begin(), shape.end())};
}

std::vector<DeviceAxis> TensorLayout::used_axes() const {
  std::vector<DeviceAxis> used;
  for_each_axis(dims_, pending_, [&](const DeviceAxis& axis) { used.push_back(axis); });
  return used;
}

bool TensorLayout::is_even() const { return std::ranges::all_of(dims_, &Split::is_even); }

int64_t TensorLayout::tile_size() const {
  int64_t size = 1;
  for (const Split& dim : dims_) size *= dim.local_extent(0);
  return size;
}

Shape TensorLayout::shape_at(int64_t position) const {
  Shape local;
  local.reserve(dims_.size());
  for (const Split& dim : dims_) local.push_back(dim.local_extent(position));
  return local;
}

std::vector<std::vector<Range>> TensorLayout::ranges_of(int64_t rank) const {
  const auto position = mesh_.position_of(rank);
  if (!position) fail("rank {} is not in the mesh {}", rank, to_string(mesh_));
  std::vector<std::vector<Range>> held;
  held.reserve(dims_.size());
  for (const Split& dim : dims_) held.push_back(dim.ranges(*position));
  return held;
}

std::vector<int64_t> TensorLayout::ranks_holding(const std::vector<int64_t>& index) const {
  if (!std::ranges::equal(index, shape_, [](int64_t i, int64_t extent) { return i >= 0 && i < extent; })) {
    fail("index {} is outside the shape {}", to_string(index), to_string(shape_));
  }
  std::vector<int64_t> ranks;
  for (int64_t position = 0; position < mesh_.size(); ++position) {
    if (std::ranges::equal(dims_, index,
                           [&](const Split& dim, int64_t i) { return dim.holds(position, i); })) {
      ranks.push_back(mesh_.rank_at(position));
    }
  }
  return ranks;
}

TensorLayout TensorLayout::on(Mesh mesh) const {
  if (mesh.size() != mesh_.size()) {
    fail("the layout is for {} devices, but the mesh {} has {}", mesh_.size(), to_string(mesh), mesh.size());
  }
  TensorLayout moved = *this;
  moved.mesh_ = std::move(mesh);
  return moved;
}

Split TensorLayout::flattened() const {
  Split flat;
  for (const Split& dim : dims_) flat = Split::join(flat, dim);
  return flat;
}

std::optional<TensorLayout> TensorLayout::reshaped(const Shape& shape) const {
  if (shape == shape_) return *this;
  if (element_count(shape) != element_count(shape_)) {
    fail("shape {} cannot be reshaped to {}", to_string(shape_), to_string(shape));
  }
  auto dims = flattened().cut(shape);
  if (!dims) return std::nullopt;
  return TensorLayout(mesh_, *std::move(dims), pending_, merge_);
}

bool TensorLayout::operator==(const TensorLayout& other) const {
  return dims_ == other.dims_ && pending_ == other.pending_ && merge_ == other.merge_ &&
         mesh_.same_devices(other.mesh_);
}

size_t TensorLayout::hash() const {
  auto hash = static_cast<uint64_t>(merge_);
  const auto mix = [&](int64_t value) {
    hash = (hash + static_cast<uint64_t>(value) + 1) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 29;
  };
  mix(mesh_.size());
  for (const Split& dim : dims_) {
    mix(dim.extent());
    for (const Digit& digit : dim.digits()) mix(digit.block);
  }
  for_each_axis(dims_, pending_,
                [&](const DeviceAxis& axis) { mix(axis.stride * Mesh::kMaxDevices + axis.count); });
  return hash;
}

}  // namespace shardplan
