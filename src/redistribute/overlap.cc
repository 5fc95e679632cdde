#include "redistribute/overlap.h"

#include <algorithm>
#include <numeric>

#include "redistribute/axes.h"

namespace shardplan {
namespace {

// A holding, part of the way down its digits.
struct Cursor {
  Holding holding;
  Range block;

  bool done() const { return holding.digits.empty(); }
  const Digit& digit() const { return holding.digits.front(); }
  Cursor at(int64_t value) const {
    return {{holding.digits.subspan(1), holding.position}, block_of(block, digit().block, value)};
  }
  int64_t count_below(int64_t index) const {
    return count_held(holding.digits, index - block.begin, holding.position);
  }
};

int64_t count_common(Cursor a, Cursor b) {
  for (Cursor* cursor : {&a, &b}) {
    while (!cursor->done() && !cursor->digit().is_local()) {
      *cursor = cursor->at(cursor->digit().axis.coordinate(cursor->holding.position));
    }
  }
  const int64_t begin = std::max(a.block.begin, b.block.begin), end = std::min(a.block.end, b.block.end);
  if (begin >= end) return 0;
  if (b.done() || (!a.done() && a.digit().block < b.digit().block)) std::swap(a, b);
  if (a.done()) return b.count_below(end) - b.count_below(begin);

  // Go through the larger blocks. Those that lie wholly in the range meet the smaller ones in a cycle.
  const int64_t size = a.digit().block;
  const int64_t first = ceil_div(begin - a.block.begin, size), last = (end - a.block.begin) / size;
  int64_t count = a.block.begin + first * size > begin ? count_common(a.at(first - 1), b) : 0;
  if (last < first) return count;
  const int64_t cycle = size % b.digit().block == 0 ? 1 : b.digit().block / std::gcd(size, b.digit().block);
  for (int64_t i = 0; i < std::min(cycle, last - first); ++i) {
    count += ceil_div(last - first - i, cycle) * count_common(a.at(first + i), b);
  }
  return a.block.begin + last * size < end ? count + count_common(a.at(last), b) : count;
}

// Lists the tiles whose leading digits allow them an index in `wanted`.
void list_tiles(std::span<const Digit> digits, Range block, Range wanted, int64_t tile,
                std::vector<int64_t>& tiles) {
  if (digits.empty()) return tiles.push_back(tile);
  const Digit& digit = digits.front();
  const int64_t begin = std::max(block.begin, wanted.begin), end = std::min(block.end, wanted.end);
  if (begin >= end) return;
  const int64_t first = (begin - block.begin) / digit.block, last = (end - 1 - block.begin) / digit.block;
  if (digit.is_local() && first < last) {
    return list_tiles(digits.subspan(1), {0, digit.block}, {0, digit.block}, tile, tiles);
  }
  for (int64_t value = first; value <= last; ++value) {
    list_tiles(digits.subspan(1), block_of(block, digit.block, value), wanted,
               tile + value * digit.axis.stride, tiles);
  }
}

std::vector<Overlaps::Share> list_shares(const Split& from, const Split& to, int64_t to_position) {
  Cursor hull = {{to.digits(), to_position}, {0, to.extent()}};
  while (!hull.done() && !hull.digit().is_local()) hull = hull.at(hull.digit().axis.coordinate(to_position));
  std::vector<int64_t> tiles;
  list_tiles(from.digits(), {0, from.extent()}, hull.block, 0, tiles);
  std::vector<Overlaps::Share> shares;
  for (const int64_t tile : tiles) {
    const int64_t count = count_shared({from.digits(), tile}, {to.digits(), to_position}, to.extent());
    if (count > 0) shares.push_back({tile, count});
  }
  return shares;
}

// Puts a dimension outside those of a copy, joined to the outermost one where it continues that.
void wrap(Copy& copy, int64_t count, int64_t from_stride, int64_t to_stride) {
  if (count == 1) return;
  const int64_t inner = copy.from.shape[0];
  if (inner * copy.from.strides[0] == from_stride && inner * copy.to.strides[0] == to_stride) {
    copy.from.shape[0] = copy.to.shape[0] = inner * count;
    return;
  }
  for (const auto& [region, stride] : {std::pair(&copy.from, from_stride), std::pair(&copy.to, to_stride)}) {
    region->shape.insert(region->shape.begin(), count);
    region->strides.insert(region->strides.begin(), stride);
  }
}

// Equally long runs of shared indices, equally far apart in each buffer.
struct Runs {
  int64_t from, to, length;
  int64_t repeats = 1, from_step = 0, to_step = 0;

  bool extend(const Runs& next) {
    if (next.length != length) return false;
    if (repeats == 1) std::tie(from_step, to_step) = std::pair(next.from - from, next.to - to);
    if (next.from != from + repeats * from_step || next.to != to + repeats * to_step) return false;
    ++repeats;
    return true;
  }
};

std::vector<Runs> shared_runs(const std::vector<Range>& from, const std::vector<Range>& to) {
  std::vector<Runs> runs;
  int64_t from_offset = 0, to_offset = 0;
  for (auto a = from.begin(), b = to.begin(); a != from.end() && b != to.end();) {
    const int64_t begin = std::max(a->begin, b->begin), end = std::min(a->end, b->end);
    if (begin < end) {
      const Runs next = {from_offset + begin - a->begin, to_offset + begin - b->begin, end - begin};
      if (runs.empty() || !runs.back().extend(next)) runs.push_back(next);
    }
    if (a->end == end) {
      from_offset += a++->size();
    } else {
      to_offset += b++->size();
    }
  }
  return runs;
}

}  // namespace

int64_t count_shared(Holding a, Holding b, int64_t extent) {
  return count_common(Cursor{a, {0, extent}}, Cursor{b, {0, extent}});
}

Overlaps::Overlaps(const TensorLayout& from, const TensorLayout& to) {
  const auto add = [&](Split a, Split b) {
    std::vector<DeviceAxis> axes = b.axes();
    const int64_t tiles = group_size(axes);
    factors_.push_back({std::move(a), std::move(b), std::move(axes)});
    factors_.back().shares.resize(tiles);
  };
  // Cuts both wherever both allow it: at a block of either, or where the blocks of the two first line up.
  const auto add_finely = [&](Split a, Split b) {
    std::vector<int64_t> cuts;
    for (const Digit& x : a.digits()) {
      for (const Digit& y : b.digits()) {
        const int64_t factor = x.block / std::gcd(x.block, y.block);
        if (factor <= a.extent() / y.block) cuts.push_back(factor * y.block);
      }
    }
    for (const Split* split : {&a, &b}) {
      for (const Digit& digit : split->digits()) cuts.push_back(digit.block);
    }
    std::ranges::sort(cuts);
    int64_t done = 1;
    for (const int64_t cut : cuts) {
      if (cut == done || cut % done != 0 || cut / done == a.extent()) continue;
      auto a_parts = a.cut(cut / done);
      auto b_parts = a_parts ? b.cut(cut / done) : std::nullopt;
      if (!a_parts || !b_parts) continue;
      add(std::move(a_parts->second), std::move(b_parts->second));
      a = std::move(a_parts->first);
      b = std::move(b_parts->first);
      done = cut;
    }
    add(std::move(a), std::move(b));
  };
  if (from.shape() != to.shape()) {
    add_finely(from.flattened(), to.flattened());
    return;
  }
  for (size_t dim = from.dims().size(); dim-- > 0;) {
    const Split &a = from.dims()[dim], &b = to.dims()[dim];
    if (a.is_contiguous() && b.is_contiguous()) {
      add(a, b);
    } else {
      add_finely(a, b);
    }
  }
}

const std::vector<Overlaps::Share>& Overlaps::shares_in(Factor& factor, int64_t to_position) {
  auto& known = factor.shares[index_in_group(to_position, factor.to_axes)];
  if (!known) known = list_shares(factor.from, factor.to, to_position);
  return *known;
}

int64_t Overlaps::largest_share() {
  int64_t product = 1;
  for (Factor& factor : factors_) {
    int64_t largest = 0;
    for (const int64_t position : group_of(0, factor.to_axes)) {
      for (const Share& share : shares_in(factor, position)) largest = std::max(largest, share.count);
    }
    product *= largest;
  }
  return product;
}

const std::vector<Overlaps::Share>& Overlaps::shares_of(int64_t to_position) {
  shares_.assign(1, {0, 1});
  for (Factor& factor : factors_) {
    const std::vector<Share>& known = shares_in(factor, to_position);
    // The product, made in place from the back.
    const size_t before = shares_.size();
    shares_.resize(before * known.size());
    for (size_t i = known.size(); i-- > 0;) {
      const Share outer = known[i];
      for (size_t j = 0; j < before; ++j) {
        shares_[i * before + j] = {shares_[j].tile + outer.tile, shares_[j].count * outer.count};
      }
    }
  }
  return shares_;
}

std::vector<Copy> Overlaps::copies(int64_t from_position, int64_t to_position) const {
  std::vector<Copy> copies(1);
  for (Region* region : {&copies[0].from, &copies[0].to}) {
    for (Shape* list : {&region->shape, &region->strides}) {
      list->reserve(factors_.size() + 1);
      list->push_back(1);
    }
  }
  int64_t from_stride = 1, to_stride = 1;
  for (const Factor& factor : factors_) {
    const std::vector<Runs> all =
        shared_runs(factor.from.ranges(from_position), factor.to.ranges(to_position));
    const size_t inner = copies.size();
    copies.resize(inner * all.size());
    // The product, made in place from the back.
    for (size_t i = copies.size(); i-- > 0;) {
      const Runs& runs = all[i / inner];
      Copy& copy = copies[i];
      if (i >= inner) copy = copies[i % inner];
      copy.from.offset += runs.from * from_stride;
      copy.to.offset += runs.to * to_stride;
      wrap(copy, runs.length, from_stride, to_stride);
      wrap(copy, runs.repeats, runs.from_step * from_stride, runs.to_step * to_stride);
    }
    from_stride *= factor.from.local_extent(from_position);
    to_stride *= factor.to.local_extent(to_position);
  }
  return copies;
}

}  // namespace shardplan
