#pragma once

#include "shardplan/layout/tensor_layout.h"

namespace shardplan {

// Where a stored tensor's elements are. It is one layout, or several parts that lie end to end along one
// dimension, as fused Q, K and V do. A rank stores its shares of the parts end to end, too.
class Placement {
 public:
  // Throws Error if a reduction is pending, or if the parts differ on another dimension.
  explicit Placement(std::vector<TensorLayout> parts, int dim = 0);

  const std::vector<TensorLayout>& parts() const { return parts_; }
  int dim() const { return dim_; }
  const Mesh& mesh() const { return parts_.front().mesh(); }
  Shape shape() const;
  Shape shape_at(int64_t position) const;
  // The splits that lie end to end along a dimension.
  std::vector<Split> splits_of(int dim) const;
  // Whether two ranks hold the same element.
  bool has_copies() const;

  bool operator==(const Placement&) const = default;

 private:
  std::vector<TensorLayout> parts_;
  int dim_;
};

// The first position that has the same coordinates along these axes.
int64_t first_alike(int64_t position, std::span<const DeviceAxis> axes);

// "[tp,-] on tp=8"
std::string to_string(const Placement& placement);

}  // namespace shardplan
