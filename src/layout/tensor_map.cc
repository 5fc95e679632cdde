#include "shardplan/layout/tensor_map.h"

#include <algorithm>

#include "common/fail.h"

namespace shardplan {

TensorMap::TensorMap(std::vector<int64_t> entries) : entries_(std::move(entries)) {
  for (const int64_t entry : entries_) {
    if (entry < kWhole) fail("tensor map {} has the entry {}; -1 is the least", to_string(entries_), entry);
    if (entry != kWhole && std::ranges::count(entries_, entry) > 1) {
      fail("tensor map {} uses axis {} twice", to_string(entries_), entry);
    }
  }
}

int64_t TensorMap::highest_axis() const { return entries_.empty() ? kWhole : std::ranges::max(entries_); }

std::optional<size_t> TensorMap::dimension_of(int64_t entry) const {
  const auto found = std::ranges::find(entries_, entry);
  if (found == entries_.end()) return std::nullopt;
  return found - entries_.begin();
}

bool TensorMap::leaves_whole(const std::vector<int64_t>& dims) const {
  require_dimensions(dims);
  return std::ranges::all_of(dims, [&](int64_t dim) { return entries_[dim] == kWhole; });
}

TensorMap TensorMap::without(const std::vector<int64_t>& dims) const {
  require_dimensions(dims);
  std::vector<int64_t> kept;
  for (size_t dim = 0; dim < rank(); ++dim) {
    if (std::ranges::count(dims, dim) == 0) kept.push_back(entries_[dim]);
  }
  return TensorMap(std::move(kept));
}

TensorMap TensorMap::expand_dimensions(const Arrangement& counts) const {
  if (counts.rank() != rank())
    fail("{} counts cannot expand tensor map {}", counts.rank(), to_string(entries_));
  std::vector<int64_t> expanded;
  for (size_t dim = 0; dim < rank(); ++dim) {
    expanded.push_back(entries_[dim]);
    expanded.insert(expanded.end(), counts[dim] - 1, kWhole);
  }
  return TensorMap(std::move(expanded));
}

TensorMap TensorMap::expand_axes(const Arrangement& counts) const {
  require_axes(counts.rank());
  const Shape axes_below = counts.suffix_sums();
  std::vector<int64_t> expanded;
  for (const int64_t axis : entries_) {
    if (axis == kWhole) {
      expanded.push_back(kWhole);
      continue;
    }
    for (int64_t part = counts[counts.rank() - 1 - axis]; part-- > 0;)
      expanded.push_back(axes_below[axis] + part);
  }
  return TensorMap(std::move(expanded));
}

std::vector<Arrangement> TensorMap::by_dimension(const std::vector<Arrangement>& per_axis) const {
  require_axes(per_axis.size());
  std::vector<Arrangement> items(rank());
  for (size_t dim = 0; dim < rank(); ++dim) {
    if (entries_[dim] != kWhole) items[dim] = per_axis.rbegin()[entries_[dim]];
  }
  return items;
}

void TensorMap::require_axes(size_t axis_count) const {
  if (highest_axis() >= static_cast<int64_t>(axis_count)) {
    fail("tensor map {} names axis {}, but the device matrix has {} axes", to_string(entries_),
         highest_axis(), axis_count);
  }
}

void TensorMap::require_dimensions(const std::vector<int64_t>& dims) const {
  for (const int64_t dim : dims) {
    if (dim < 0 || dim >= std::ssize(entries_))
      fail("tensor map {} has no dimension {}", to_string(entries_), dim);
  }
}

}  // namespace shardplan
