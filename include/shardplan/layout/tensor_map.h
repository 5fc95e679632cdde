#pragma once

#include "shardplan/layout/arrangement.h"

namespace shardplan {

// For each tensor dimension, the axis of a device matrix that splits it, counted from the right as
// MindSpore does, or kWhole. No axis appears twice.
class TensorMap {
 public:
  static constexpr int64_t kWhole = -1;

  TensorMap() = default;
  explicit TensorMap(std::vector<int64_t> entries);
  TensorMap(std::initializer_list<int64_t> entries) : TensorMap(std::vector(entries)) {}

  const std::vector<int64_t>& entries() const { return entries_; }
  size_t rank() const { return entries_.size(); }
  int64_t operator[](size_t dim) const { return entries_[dim]; }

  int64_t highest_axis() const;
  // The first dimension with this entry.
  std::optional<size_t> dimension_of(int64_t entry) const;
  bool leaves_whole(const std::vector<int64_t>& dims) const;
  TensorMap without(const std::vector<int64_t>& dims) const;

  // Dimension i becomes counts[i] dimensions, of which the first keeps its axis.
  TensorMap expand_dimensions(const Arrangement& counts) const;
  // Axis j, counted from the left, becomes counts[j] axes, and its dimension one dimension for each.
  TensorMap expand_axes(const Arrangement& counts) const;
  // Given one item per axis, from the left: each dimension's item, empty where it is whole.
  std::vector<Arrangement> by_dimension(const std::vector<Arrangement>& per_axis) const;

  // Throws unless a device matrix of this rank has every axis that the map names.
  void require_axes(size_t axis_count) const;

  bool operator==(const TensorMap&) const = default;

 private:
  void require_dimensions(const std::vector<int64_t>& dims) const;

  std::vector<int64_t> entries_;
};

}  // namespace shardplan
