#pragma once

#include <functional>

#include "shardplan/layout/merge.h"
#include "shardplan/layout/split.h"
#include "shardplan/layout/tensor_map.h"

namespace shardplan {

// Where the elements of a tensor are: a Split for each dimension, and the axes along which devices hold
// unmerged parts of the true value. Devices along any other axis hold copies.
//
// Layouts that put the same indices on the same devices are equal and hash alike, however their meshes name
// and factor those devices.
class TensorLayout {
 public:
  // A scalar on one device.
  TensorLayout() = default;
  // Throws Error unless the axes in use are distinct digits of one device matrix.
  TensorLayout(Mesh mesh, std::vector<Split> dims, std::vector<DeviceAxis> pending = {},
               Merge merge = Merge::kSum);
  // MindSpore's form, in which every split must divide its dimension.
  TensorLayout(const Arrangement& device_matrix, const TensorMap& map, const Arrangement& shape);
  static TensorLayout replicated(Mesh mesh, const Shape& shape);

  const Mesh& mesh() const { return mesh_; }
  const Shape& shape() const { return shape_; }
  const std::vector<Split>& dims() const { return dims_; }
  // Joined where adjacent, major first.
  const std::vector<DeviceAxis>& pending() const { return pending_; }
  Merge merge() const { return merge_; }
  // The axes that split a dimension or hold a pending reduction.
  std::vector<DeviceAxis> used_axes() const;
  bool is_even() const;

  // The largest local buffer. The mesh's first device has one of this shape in every layout.
  Shape tile_shape() const { return shape_at(0); }
  int64_t tile_size() const;
  // The local buffer at a position in the mesh.
  Shape shape_at(int64_t position) const;

  // What a rank holds: the product of these ranges of each dimension. Throws if the mesh lacks the rank.
  std::vector<std::vector<Range>> ranges_of(int64_t rank) const;
  // The ranks that hold this element, or a part of it where a reduction is pending, in mesh order.
  std::vector<int64_t> ranks_holding(const std::vector<int64_t>& index) const;

  // The same placement, spelled on another mesh of as many devices.
  TensorLayout on(Mesh mesh) const;
  // With the pending reduction finished and the result on all its devices.
  TensorLayout merged() const { return {mesh_, dims_}; }
  // How the row-major indices of the elements are spread.
  Split flattened() const;
  // The same local buffers as a tensor of another shape, if a layout can say that.
  std::optional<TensorLayout> reshaped(const Shape& shape) const;

  // The mesh's axes, cut where the layout uses part of one and joined where it uses several as one.
  Arrangement device_matrix() const;
  // Exists for even layouts with at most one axis of that matrix on each dimension, and nothing pending.
  std::optional<TensorMap> tensor_map() const;

  // MindSpore's rewrites of a layout that has a tensor map. Except for the first, they keep the placement.
  TensorLayout with_map_entry(int64_t dim, int64_t axis) const;
  TensorLayout with_finer_device_matrix(const Arrangement& finer) const;
  TensorLayout with_finer_shape(const Arrangement& finer) const;
  TensorLayout squeezed() const;

  bool operator==(const TensorLayout& other) const;
  size_t hash() const;

 private:
  Mesh mesh_;
  Shape shape_;
  std::vector<Split> dims_;
  std::vector<DeviceAxis> pending_;
  Merge merge_ = Merge::kSum;
};

// Both placements on the coarsest device matrix and shape that refine both. Throws Error if there is none.
std::pair<TensorLayout, TensorLayout> unify(TensorLayout a, TensorLayout b);
// As unify, for the two ends of a reshape, which must share their device matrix.
std::pair<TensorLayout, TensorLayout> unify_reshape(const TensorLayout& a, const TensorLayout& b);

}  // namespace shardplan

template <>
struct std::hash<shardplan::TensorLayout> {
  size_t operator()(const shardplan::TensorLayout& layout) const { return layout.hash(); }
};
