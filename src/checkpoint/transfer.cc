#include "checkpoint/transfer.h"

#include <algorithm>
#include <numeric>

#include "common/fail.h"
#include "kernels/block_copy.h"

namespace shardplan {
namespace {

// A slab should stay in a core's cache, but give each rank enough to be worth a system call.
constexpr int64_t kLeastSlab = 512 << 10, kLeastShare = 128 << 10;

// Every rank is asked for its share of each slab, so there must not be a lane for each.
constexpr int64_t kMostLanes = 16;
// A batch should stay in that cache too, and a band of its rows in the smallest.
constexpr int64_t kFullBatch = 512 << 10, kLeastBand = 16 << 10, kLeastBandRows = 32;

using Dims = std::vector<std::vector<Split>>;

// Appends what the digits give a position of `within`, counted from the start of the window.
void list_held(std::span<const Digit> digits, Range within, int64_t position, Range window,
               std::vector<Range>& held) {
  const Range seen = {std::max(within.begin, window.begin), std::min(within.end, window.end)};
  if (seen.size() <= 0) return;
  if (digits.empty()) {
    if (held.empty() || held.back().end != seen.begin - window.begin)
      held.push_back({seen.begin - window.begin});
    held.back().end = seen.end - window.begin;
    return;
  }
  const Digit& digit = digits.front();
  const int64_t first =
      digit.is_local() ? (seen.begin - within.begin) / digit.block : digit.axis.coordinate(position);
  const int64_t last = digit.is_local() ? (seen.end - 1 - within.begin) / digit.block : first;
  for (int64_t value = first; value <= last; ++value) {
    list_held(digits.subspan(1), block_of(within, digit.block, value), position, window, held);
  }
}

bool overlap(const std::vector<Range>& a, const std::vector<Range>& b) {
  for (size_t i = 0, j = 0; i < a.size() && j < b.size(); ++(a[i].end < b[j].end ? i : j)) {
    if (a[i].begin < b[j].end && b[j].begin < a[i].end) return true;
  }
  return false;
}

void copy_rows(char* to, int64_t to_stride, const char* from, int64_t from_stride, int64_t rows,
               int64_t bytes) {
  kernels::with_block_copy(bytes, [=](const auto& copy) {
    auto* target = reinterpret_cast<std::byte*>(to);
    const auto* source = reinterpret_cast<const std::byte*>(from);
#pragma GCC unroll 8
    for (int64_t left = rows; left > 0; --left, target += to_stride, source += from_stride) {
      copy(target, source);
    }
  });
}

bool is_whole(const std::vector<Split>& splits) { return std::ranges::all_of(splits, &Split::is_whole); }

// Makes each group of so many indices one index.
bool group_indices(std::vector<Split>& splits, int64_t group) {
  for (Split& split : splits) {
    if (split.extent() == 0) continue;
    const auto halves = split.cut(group);
    if (!halves || !halves->second.is_whole()) return false;
    split = halves->first;
  }
  return true;
}

std::vector<Holders> holders_of(const Placement& placement) {
  std::vector<std::vector<DeviceAxis>> axes;
  axes.reserve(placement.parts().size());
  for (const TensorLayout& part : placement.parts()) axes.push_back(part.used_axes());
  std::vector<Holders> holders;
  std::map<Shape, size_t> indices;
  Shape firsts(axes.size());
  for (int64_t position = 0; position < placement.mesh().size(); ++position) {
    for (size_t part = 0; part < axes.size(); ++part) firsts[part] = first_alike(position, axes[part]);
    const auto [found, is_new] = indices.try_emplace(firsts, holders.size());
    if (is_new) holders.push_back({position});
    holders[found->second].ranks.push_back(placement.mesh().rank_at(position));
  }
  return holders;
}

// No holder has indices on both sides of a multiple of this.
int64_t seam_of(const std::vector<Split>& splits, int64_t extent) {
  const auto& digits = splits.front().digits();
  return splits.size() > 1 || digits.empty() || digits.front().is_local() ? extent : digits.front().block;
}

Shape lane_of(const Shape& shape, const Dims& from, const Dims& to) {
  Shape lane = shape;
  int64_t lanes_left = kMostLanes;
  for (size_t dim = 1; dim < shape.size(); ++dim) {
    const int64_t a = seam_of(from[dim], shape[dim]), b = seam_of(to[dim], shape[dim]);
    if (a / std::gcd(a, b) > shape[dim] / b) continue;
    const int64_t seam = std::lcm(a, b);
    lane[dim] = std::min(shape[dim], seam * ceil_div(ceil_div(shape[dim], seam), lanes_left));
    lanes_left /= ceil_div(shape[dim], lane[dim]);
  }
  return lane;
}

// Among how many holders a slab of one lane is dealt out.
int64_t ways_of(const Dims& dims, const Shape& lane) {
  int64_t ways = 1;
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    const Split& split = dims[dim].front();
    if (dim > 0 || !split.is_contiguous())
      ways *= ceil_div(group_size(split.axes()), std::max<int64_t>(1, split.extent() / lane[dim]));
  }
  return ways;
}

}  // namespace

void Share::find(const Dims& dims, int64_t position, const Window& slab) {
  ranges_.resize(dims.size());
  strides_.assign(dims.size(), 1);
  last_cut_ = 0;
  offset_ = 0;
  size_ = 1;
  for (size_t dim = 0; dim < dims.size() && size_ > 0; ++dim) {
    std::vector<Range>& held = ranges_[dim];
    held.clear();
    int64_t start = 0, before = 0, extent = 0, count = 0;
    for (const Split& split : dims[dim]) {
      list_held(split.digits(), {start, start + split.extent()}, position, slab[dim], held);
      before += count_held(split.digits(), std::clamp<int64_t>(slab[dim].begin - start, 0, split.extent()),
                           position);
      extent += split.local_extent(position);
      start += split.extent();
    }
    for (const Range& range : held) count += range.size();
    if (count < slab[dim].size()) last_cut_ = dim;
    for (size_t outer = 0; outer < dim; ++outer) strides_[outer] *= slab[dim].size();
    offset_ = offset_ * extent + before;
    size_ *= count;
  }
}

bool Share::meets(const Share& other) const {
  return size_ > 0 && other.size_ > 0 && std::ranges::equal(ranges_, other.ranges_, overlap);
}

std::optional<int64_t> Share::stretch() const {
  int64_t first = 0, last = 0;
  for (size_t dim = 0; dim < ranges_.size(); ++dim) {
    first += ranges_[dim].front().begin * strides_[dim];
    last += (ranges_[dim].back().end - 1) * strides_[dim];
  }
  return last - first + 1 == size_ ? std::optional(first) : std::nullopt;
}

char* Share::copy(Range rows, char* slab, char* packed, bool gathers) const {
  const std::vector<Range>& held = ranges_.front();
  for (auto range = std::ranges::upper_bound(held, rows.begin, {}, &Range::end);
       range != held.end() && range->begin < rows.end; ++range) {
    packed =
        copy(0, {std::max(range->begin, rows.begin), std::min(range->end, rows.end)}, slab, packed, gathers);
  }
  return packed;
}

char* Share::copy(size_t dim, Range range, char* slab, char* packed, bool gathers) const {
  const int64_t stride = strides_[dim];
  char* first = slab + range.begin * stride;
  if (dim + 1 < last_cut_) {
    for (int64_t i = 0; i < range.size(); ++i) {
      for (const Range& inner : ranges_[dim + 1])
        packed = copy(dim + 1, inner, first + i * stride, packed, gathers);
    }
    return packed;
  }
  if (last_cut_ == 0) {
    copy_rows(gathers ? packed : first, 0, gathers ? first : packed, 0, 1, range.size() * stride);
    return packed + range.size() * stride;
  }
  // This is the dimension before the last cut, so one loop takes a run from each of its rows.
  const int64_t unit = strides_[last_cut_];
  int64_t width = 0, done = 0;
  for (const Range& run : ranges_[last_cut_]) width += run.size() * unit;
  for (const Range& run : ranges_[last_cut_]) {
    if (gathers) {
      copy_rows(packed + done, width, first + run.begin * unit, stride, range.size(), run.size() * unit);
    } else {
      copy_rows(first + run.begin * unit, stride, packed + done, width, range.size(), run.size() * unit);
    }
    done += run.size() * unit;
  }
  return packed + range.size() * width;
}

std::span<char> Batch::add(const Share& share) {
  shares_.push_back(share);
  starts_.push_back(starts_.back() + share.size());
  if (std::ssize(packed_) < starts_.back()) packed_.resize(starts_.back());
  return bytes(size() - 1);
}

void Batch::clear() {
  shares_.clear();
  starts_.resize(1);
}

bool Batch::is_full() const { return starts_.back() >= kFullBatch; }

std::span<char> Batch::bytes(size_t index) {
  return std::span(packed_).subspan(starts_[index], shares_[index].size());
}

void Batch::copy(char* slab, const Window& window, bool gathers) {
  if (shares_.empty()) return;
  const int64_t rows = window.front().size();
  const int64_t band = std::max(kLeastBandRows, kLeastBand / (size_of(window) / rows));
  std::vector<char*> next(size());
  for (size_t i = 0; i < size(); ++i) next[i] = bytes(i).data();
  for (int64_t row = 0; row < rows; row += band) {
    for (size_t i = 0; i < size(); ++i) next[i] = shares_[i].copy({row, row + band}, slab, next[i], gathers);
  }
}

Transfer::Transfer(const StoredType& type, const Placement& from, const Placement& to, int64_t largest_slab)
    : from_{.holders = holders_of(from)}, to_{.holders = holders_of(to)} {
  const auto append = [&](int64_t extent, std::vector<Split> source, std::vector<Split> target) {
    shape_.push_back(extent);
    from_.dims.push_back(std::move(source));
    to_.dims.push_back(std::move(target));
  };
  // Neighbouring dimensions that neither side splits become one.
  int64_t whole = 1;
  for (int dim = 0; dim < std::ssize(type.shape); ++dim) {
    if (is_whole(from.splits_of(dim)) && is_whole(to.splits_of(dim))) {
      whole *= type.shape[dim];
      continue;
    }
    if (whole > 1) append(whole, {Split(whole)}, {Split(whole)});
    append(type.shape[dim], from.splits_of(dim), to.splits_of(dim));
    whole = 1;
  }
  const int64_t bits = whole * type.bits(), group = 8 / std::gcd(bits, 8);
  if (group > 1) {
    if (!group_indices(from_.dims.back(), group) || !group_indices(to_.dims.back(), group)) {
      fail("{} packs {} bits to an element, and going from {} to {} would cut a byte in two", to_string(type),
           type.bits(), to_string(from), to_string(to));
    }
    shape_.back() /= group;
  }
  const int64_t bytes = bits * group / 8;
  append(bytes, {Split(bytes)}, {Split(bytes)});
  cut_into_slabs(largest_slab);
}

void Transfer::cut_into_slabs(int64_t largest) {
  const Shape lane = lane_of(shape_, from_.dims, to_.dims);
  const int64_t ways = std::max(ways_of(from_.dims, lane), ways_of(to_.dims, lane));
  const int64_t room = std::clamp(ways * kLeastShare, kLeastSlab, largest);
  const Shape strides = row_major_strides(lane);
  for (size_t dim = 0; dim < shape_.size(); ++dim) {
    slab_shape_.push_back(std::clamp<int64_t>(room / strides[dim], 1, lane[dim]));
    slabs_.push_back(ceil_div(shape_[dim], slab_shape_[dim]));
  }
}

Window Transfer::slab(int64_t index) const {
  Window window(shape_.size());
  for (size_t dim = shape_.size(); dim-- > 0; index /= slabs_[dim]) {
    window[dim] = block_of({0, shape_[dim]}, slab_shape_[dim], index % slabs_[dim]);
  }
  return window;
}

int64_t size_of(const Window& window) {
  int64_t size = 1;
  for (const Range& range : window) size *= range.size();
  return size;
}

}  // namespace shardplan
