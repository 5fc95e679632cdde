#pragma once

#include "executor/regions.h"

namespace shardplan {

// The same range of each of some messages, as one MPI call takes them: by offsets and counts of elements.
// They stay in their buffer if they can, and otherwise pass through memory that is kept from call to call.
class Parts {
 public:
  // No offset will be above `most`. Some calls take no offsets, and need the parts to be adjacent.
  void select(std::span<const Message> messages, Range range, int64_t element_bytes, int64_t most,
              bool must_be_adjacent);

  // What the offsets count from, for a call that reads the parts, and for one that writes them.
  const std::byte* pack(const std::byte* buffer);
  std::byte* room(std::byte* buffer) { return is_staged_ ? staging_.data() : buffer; }
  // After the call has written them.
  void unpack(std::byte* buffer) const;

  std::vector<int> offsets;
  std::vector<int> counts;

 private:
  std::span<const Message> messages_;
  Range range_;
  int64_t element_bytes_ = 0;
  bool is_staged_ = false;
  std::vector<std::byte> staging_;
};

}  // namespace shardplan
