// Moves the regions that a step names, whatever carries them.
#pragma once

#include <functional>

#include "shardplan/layout/dtype.h"
#include "shardplan/redistribute/rank_step.h"

namespace shardplan {

// All that a step needs to know of the elements that it moves.
struct Elements {
  int64_t bytes = 0;
  // Called only where a reduction is pending.
  std::function<void(Merge merge, const std::byte* from, std::byte* into, int64_t count)> merge;
  std::function<void(Merge merge, std::byte* into, int64_t count)> fill_identity;
  std::optional<DType> dtype;  // If they are plain numbers.
};

// Without padding.
int64_t size_of(const Message& message);
int64_t size_of(std::span<const Copy> copies);

void copy_regions(std::span<const Copy> copies, int64_t element_bytes, const std::byte* from, std::byte* to);

// Visits the contiguous rows of a part of a message, by their offsets in the buffer and in that part.
void for_each_row(const Message& message, Range part,
                  const std::function<void(int64_t offset, int64_t packed, int64_t length)>& visit);
void pack(const Message& message, Range part, int64_t element_bytes, const std::byte* buffer,
          std::byte* packed);
void unpack(const Message& message, Range part, int64_t element_bytes, const std::byte* packed,
            std::byte* buffer);

// Where the message starts in its buffer, if it lies there in one piece.
std::optional<int64_t> contiguous_start(const Message& message);

}  // namespace shardplan
