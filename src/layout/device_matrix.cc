// TensorLayout as a device matrix and a tensor map, and the expansions defined on that form.
#include <algorithm>

#include "common/fail.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

TensorLayout from_tensor_map(const Arrangement& matrix, const TensorMap& map, const Arrangement& shape) {
  if (map.rank() != shape.rank()) {
    fail("tensor map {} does not match the shape {}", to_string(map.entries()), to_string(shape.entries()));
  }
  map.require_axes(matrix.rank());
  const Shape strides = row_major_strides(matrix.entries());
  std::vector<Split> dims;
  for (size_t dim = 0; dim < map.rank(); ++dim) {
    DeviceAxis axis;
    if (map[dim] != TensorMap::kWhole)
      axis = {strides.rbegin()[map[dim]], matrix.entries().rbegin()[map[dim]]};
    if (shape[dim] % axis.count != 0) {
      fail("dimension {} of {} does not divide into {} slices", dim, to_string(shape.entries()), axis.count);
    }
    dims.push_back(Split::over(shape[dim], {&axis, 1}));
  }
  return {Mesh::of(matrix.squeezed()), std::move(dims)};
}

TensorMap required_map(const TensorLayout& layout) {
  auto map = layout.tensor_map();
  if (!map) fail("layout {} has no tensor map", to_string(layout));
  return *std::move(map);
}

TensorLayout refined(const TensorLayout& layout, const Arrangement& shape, const Mesh& mesh) {
  const auto result = layout.reshaped(shape.entries());
  if (!result)
    fail("layout {} cannot keep its placement with shape {}", to_string(layout), to_string(shape.entries()));
  return result->on(mesh);
}

}  // namespace

TensorLayout::TensorLayout(const Arrangement& device_matrix, const TensorMap& map, const Arrangement& shape)
    : TensorLayout(from_tensor_map(device_matrix, map, shape)) {}

Arrangement TensorLayout::device_matrix() const {
  const std::vector<DeviceAxis> used = used_axes();
  Shape spans = {mesh_.size()};
  for (const DeviceAxis& axis : used) spans.insert(spans.end(), {axis.stride, axis.span()});
  for (const DeviceAxis& named : mesh_.device_axes()) {
    const auto clears = [&](const DeviceAxis& axis) {
      return named.stride % axis.span() == 0 || axis.stride % named.stride == 0;
    };
    if (std::ranges::all_of(used, clears)) spans.push_back(named.stride);
  }
  std::ranges::sort(spans, std::greater());
  return Arrangement::from_suffix_products(spans).squeezed();
}

std::optional<TensorMap> TensorLayout::tensor_map() const {
  if (!pending_.empty() || !is_even()) return std::nullopt;
  const Shape strides = row_major_strides(device_matrix().entries());
  std::vector<int64_t> map;
  for (const Split& dim : dims_) {
    if (dim.digits().size() > 1) return std::nullopt;
    map.push_back(dim.is_whole() ? TensorMap::kWhole
                                 : std::find(strides.rbegin(), strides.rend(), dim.digits()[0].axis.stride) -
                                       strides.rbegin());
  }
  return TensorMap(std::move(map));
}

TensorLayout TensorLayout::with_map_entry(int64_t dim, int64_t axis) const {
  std::vector<int64_t> map = required_map(*this).entries();
  if (dim < 0 || dim >= std::ssize(map)) fail("tensor map {} has no dimension {}", to_string(map), dim);
  map[dim] = axis;
  return TensorLayout(device_matrix(), TensorMap(std::move(map)), Arrangement(shape_)).on(mesh_);
}

TensorLayout TensorLayout::with_finer_device_matrix(const Arrangement& finer) const {
  const Arrangement matrix = finer.squeezed();
  const auto parts = required_map(*this).by_dimension(device_matrix().runs_of(matrix));
  return refined(*this, Arrangement(shape_).expand_with_remainders(parts),
                 Mesh::of(matrix, mesh_.rank_list()));
}

TensorLayout TensorLayout::with_finer_shape(const Arrangement& finer) const {
  required_map(*this);
  Arrangement(shape_).run_lengths(finer);
  const TensorLayout result = refined(*this, finer, mesh_);
  return result.on(Mesh::of(result.device_matrix(), mesh_.rank_list()));
}

TensorLayout TensorLayout::squeezed() const { return refined(*this, Arrangement(shape_).squeezed(), mesh_); }

std::pair<TensorLayout, TensorLayout> unify(TensorLayout a, TensorLayout b) {
  // A finer matrix can cut the shapes, and a finer shape the matrices.
  while (a.device_matrix() != b.device_matrix() || a.shape() != b.shape()) {
    const Arrangement matrix = unify(a.device_matrix(), b.device_matrix());
    a = a.with_finer_device_matrix(matrix);
    b = b.with_finer_device_matrix(matrix);
    const Arrangement shape = unify(Arrangement(a.shape()), Arrangement(b.shape()));
    a = a.with_finer_shape(shape);
    b = b.with_finer_shape(shape);
  }
  return {std::move(a), std::move(b)};
}

std::pair<TensorLayout, TensorLayout> unify_reshape(const TensorLayout& a, const TensorLayout& b) {
  if (a.device_matrix() != b.device_matrix()) {
    fail("a reshape keeps its device matrix, but {} is not {}", to_string(a.device_matrix().entries()),
         to_string(b.device_matrix().entries()));
  }
  return unify(a, b);
}

}  // namespace shardplan
