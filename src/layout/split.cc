#include "shardplan/layout/split.h"

#include <algorithm>

#include "common/fail.h"

namespace shardplan {
namespace {

void list_held(std::span<const Digit> digits, Range within, int64_t position, std::vector<Range>& held) {
  if (within.size() == 0) return;
  if (digits.empty()) {
    if (!held.empty() && held.back().end == within.begin) {
      held.back().end = within.end;
    } else {
      held.push_back(within);
    }
    return;
  }
  const Digit& digit = digits.front();
  const int64_t first = digit.is_local() ? 0 : digit.axis.coordinate(position);
  const int64_t last = digit.is_local() ? digit.axis.count - 1 : first;
  for (int64_t value = first; value <= last; ++value) {
    list_held(digits.subspan(1), block_of(within, digit.block, value), position, held);
  }
}

bool is_exactly(int64_t outer, const Digit& digit) {
  return outer % digit.block == 0 && outer / digit.block == digit.axis.count;
}

}  // namespace

Range block_of(Range within, int64_t block, int64_t value) {
  int64_t skipped = 0;
  if (__builtin_mul_overflow(value, block, &skipped) || skipped >= within.size())
    return {within.end, within.end};
  const int64_t begin = within.begin + skipped;
  return {begin, begin + std::min(block, within.end - begin)};
}

int64_t count_held(std::span<const Digit> digits, int64_t size, int64_t position) {
  if (digits.empty() || size == 0) return size;
  const Digit& digit = digits.front();
  const auto rest = digits.subspan(1);
  if (digit.is_local()) {
    const int64_t whole = size / digit.block, remainder = size % digit.block;
    return (whole > 0 ? whole * count_held(rest, digit.block, position) : 0) +
           (remainder > 0 ? count_held(rest, remainder, position) : 0);
  }
  return count_held(rest, block_of({0, size}, digit.block, digit.axis.coordinate(position)).size(), position);
}

void append_digits(std::vector<Digit>& digits, std::span<const DeviceAxis> axes, int64_t block,
                   int64_t outer) {
  digits.resize(digits.size() + axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const DeviceAxis& axis = axes[axes.size() - 1 - i];
    digits.rbegin()[i] = {block, axis};
    block = block > outer / axis.count ? std::max<int64_t>(outer, 1) : block * axis.count;
  }
}

Split::Split(int64_t extent, std::span<const Digit> digits) : extent_(extent) {
  if (extent < 0) fail("a dimension cannot have the size {}", extent);
  if (extent == 0) return;
  std::vector<DeviceAxis> idle;
  digits_.reserve(digits.size());
  int64_t outer = extent;
  for (const Digit& digit : digits) {
    if (digit.block < 1) fail("a block cannot have the size {}", digit.block);
    if (!digit.is_local() && (digit.axis.stride < 0 || digit.axis.count < ceil_div(outer, digit.block))) {
      fail("{} blocks of {} do not cover {} elements", digit.axis.count, digit.block, outer);
    }
    if (digit.block < outer) {
      append(digit);
      outer = digit.block;
    } else if (!digit.is_local()) {
      idle.push_back(digit.axis);
    }
  }
  while (!digits_.empty() && digits_.back().is_local()) digits_.pop_back();
  if (!idle.empty()) put_first(std::move(idle));
}

void Split::append(Digit digit) {
  while (!digits_.empty()) {
    const Digit before = digits_.back();
    const bool joins = digit.is_local()
                           ? before.is_local() && before.block % digit.block == 0
                           : before.axis.stride == digit.axis.span() && is_exactly(before.block, digit);
    if (!joins) break;
    digits_.pop_back();
    digit.axis.count *= before.axis.count;
  }
  if (digit.is_local())
    digit.axis.count = ceil_div(digits_.empty() ? extent_ : digits_.back().block, digit.block);
  digits_.push_back(digit);
}

// An idle axis means the same wherever it stands, so it joins the axis just below it or else goes to the
// front.
void Split::put_first(std::vector<DeviceAxis> idle) {
  int64_t placed = 0;
  for (const DeviceAxis& axis : join_adjacent(std::move(idle))) {
    const auto below = std::ranges::find(digits_, axis.stride, [](const Digit& d) { return d.axis.span(); });
    if (below != digits_.end()) {
      below->axis.count *= axis.count;
    } else {
      digits_.insert(digits_.begin() + placed++, {extent_, axis});
    }
  }
}

Split Split::over(int64_t extent, std::span<const DeviceAxis> axes) {
  std::vector<Digit> digits;
  append_digits(digits, axes, std::max<int64_t>(1, ceil_div(extent, group_size(axes))), extent);
  return {extent, digits};
}

std::vector<DeviceAxis> Split::axes() const {
  std::vector<DeviceAxis> used;
  for (const Digit& digit : digits_) {
    if (!digit.is_local()) used.push_back(digit.axis);
  }
  return used;
}

bool Split::is_contiguous() const { return std::ranges::none_of(digits_, &Digit::is_local); }

bool Split::is_even() const {
  int64_t outer = extent_;
  return std::ranges::all_of(
      digits_, [&](const Digit& digit) { return is_exactly(std::exchange(outer, digit.block), digit); });
}

int64_t Split::local_extent(int64_t position) const { return count_held(digits_, extent_, position); }

std::vector<Range> Split::ranges(int64_t position) const {
  std::vector<Range> held;
  list_held(digits_, {0, extent_}, position, held);
  return held;
}

bool Split::holds(int64_t position, int64_t index) const {
  if (index < 0 || index >= extent_) return false;
  for (const Digit& digit : digits_) {
    if (!digit.is_local() && index / digit.block != digit.axis.coordinate(position)) return false;
    index %= digit.block;
  }
  return true;
}

Range Split::range(int64_t position) const {
  Range held = {0, extent_};
  for (const Digit& digit : digits_) {
    if (digit.is_local()) fail("a strided split holds more than one range");
    held = block_of(held, digit.block, digit.axis.coordinate(position));
  }
  return held;
}

Split Split::join(const Split& outer, const Split& inner) {
  const int64_t extent = checked_multiply(outer.extent_, inner.extent_);
  if (extent == 0 || (outer.is_whole() && inner.is_whole())) return Split(extent);
  std::vector<Digit> digits = outer.digits_;
  for (Digit& digit : digits) digit.block *= inner.extent_;
  digits.push_back({inner.extent_});
  digits.insert(digits.end(), inner.digits_.begin(), inner.digits_.end());
  return {extent, digits};
}

std::optional<std::pair<Split, Split>> Split::cut(int64_t inner_extent) const {
  if (inner_extent < 1 || extent_ % inner_extent != 0) return std::nullopt;
  std::vector<Digit> outer;
  int64_t block = extent_;
  auto next = digits_.begin();
  for (; next != digits_.end() && next->block % inner_extent == 0; ++next) {
    block = next->block;
    outer.push_back({block / inner_extent, next->axis});
  }
  std::vector<Digit> inner(next, digits_.end());
  if (!inner.empty() && block != inner_extent) {
    // This digit reaches across the cut, so each side gets a part of it.
    Digit& shared = inner.front();
    if (inner_extent % shared.block != 0) return std::nullopt;
    if (!shared.is_local()) {
      const int64_t minor = inner_extent / shared.block;
      if (shared.axis.count % minor != 0) return std::nullopt;
      outer.push_back({1, {shared.axis.stride * minor, shared.axis.count / minor}});
      shared.axis.count = minor;
    }
  }
  return std::pair(Split(extent_ / inner_extent, outer), Split(inner_extent, inner));
}

std::optional<std::vector<Split>> Split::cut(std::span<const int64_t> extents) const {
  if (element_count(extents) != extent_) return std::nullopt;
  std::vector<Split> pieces(extents.begin(), extents.end());
  if (is_whole()) return pieces;
  if (pieces.empty()) return std::nullopt;
  pieces.front() = *this;
  for (size_t last = extents.size() - 1; last > 0; --last) {
    auto halves = pieces.front().cut(extents[last]);
    if (!halves) return std::nullopt;
    std::tie(pieces.front(), pieces[last]) = *std::move(halves);
  }
  return pieces;
}

}  // namespace shardplan
