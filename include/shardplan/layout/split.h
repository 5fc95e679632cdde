// How one dimension is spread over devices.
//
// An index is read as a mixed-radix number. Each digit says which block the index falls in, within the block
// that the digit before it chose. A digit is either local, and every device holds all its values, or equal to
// a device axis, and a device holds only the value of its own coordinate.
//
//   notation     extent  digits (block size: axis)   device 1 of tp=2 holds
//   tp           10      5: tp                       5 6 7 8 9
//   tp:8         10      8: tp                       8 9
//   3.tp         12      4: local, 2: tp             2 3 6 7 10 11
//   2.tp         10      5: local, 3: tp             3 4 8 9
//
// Blocks are clipped to the block before, so stacked axes, strides and uneven or empty shards need no cases
// of their own. A device keeps its indices in ascending order, without padding.
#pragma once

#include <utility>

#include "shardplan/layout/mesh.h"

namespace shardplan {

// The indices begin <= i < end.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

struct Digit {
  int64_t block = 1;
  // For a local digit the stride is 0, and Split works out the count.
  DeviceAxis axis = {0, 0};

  bool is_local() const { return axis.stride == 0; }
  bool operator==(const Digit&) const = default;
};

class Split {
 public:
  // Every device holds the whole dimension.
  explicit Split(int64_t extent = 1) : extent_(extent) {}
  // Throws Error if the blocks of a digit do not cover the block before it.
  Split(int64_t extent, std::span<const Digit> digits);
  // One cut into blocks of ceil(extent / devices), dealt to these axes, major first.
  static Split over(int64_t extent, std::span<const DeviceAxis> axes);

  int64_t extent() const { return extent_; }
  // In canonical form: whatever can be joined is, the last digit is not local, and axes along which only
  // coordinate 0 holds anything come first.
  const std::vector<Digit>& digits() const { return digits_; }
  std::vector<DeviceAxis> axes() const;

  bool is_whole() const { return digits_.empty(); }
  // Each device holds a single range.
  bool is_contiguous() const;
  // No block is clipped, so all devices hold equally many indices.
  bool is_even() const;

  // These take a position in the mesh. Position 0 always holds the most.
  int64_t local_extent(int64_t position) const;
  std::vector<Range> ranges(int64_t position) const;
  bool holds(int64_t position, int64_t index) const;
  // The one range of a contiguous split.
  Range range(int64_t position) const;

  // The same placement after a reshape that merges two dimensions, or cuts one. A cut has no answer if it
  // goes through the middle of a block.
  static Split join(const Split& outer, const Split& inner);
  std::optional<std::pair<Split, Split>> cut(int64_t inner_extent) const;
  // A cut into as many dimensions as there are extents, whose product must be this extent.
  std::optional<std::vector<Split>> cut(std::span<const int64_t> extents) const;

  bool operator==(const Split&) const = default;

 private:
  void append(Digit digit);
  void put_first(std::vector<DeviceAxis> idle);

  int64_t extent_;
  std::vector<Digit> digits_;
};

// The part of `within` that is block number `value`.
Range block_of(Range within, int64_t block, int64_t value);
// How many of the first `size` indices these digits give to a position.
int64_t count_held(std::span<const Digit> digits, int64_t size, int64_t position);

// Appends the digits that deal blocks of `block` to these axes, major first, within a block of `outer`.
void append_digits(std::vector<Digit>& digits, std::span<const DeviceAxis> axes, int64_t block,
                   int64_t outer);

}  // namespace shardplan
