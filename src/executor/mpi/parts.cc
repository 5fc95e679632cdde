#include "executor/mpi/parts.h"

#include <algorithm>
#include <numeric>

namespace shardplan {

void Parts::select(std::span<const Message> messages, Range range, int64_t element_bytes, int64_t most,
                   bool must_be_adjacent) {
  messages_ = messages;
  range_ = range;
  element_bytes_ = element_bytes;
  is_staged_ = false;
  offsets.clear();
  counts.clear();
  int64_t total = 0;
  for (const Message& message : messages) {
    const int64_t count = std::clamp<int64_t>(size_of(message) - range.begin, 0, range.size());
    const std::optional<int64_t> start = contiguous_start(message);
    const int64_t offset = count > 0 && start ? *start + range.begin : 0;
    if (count > 0 && (!start || offset + count > most || (must_be_adjacent && offset != total)))
      is_staged_ = true;
    offsets.push_back(static_cast<int>(offset));
    counts.push_back(static_cast<int>(count));
    total += count;
  }
  if (!is_staged_) return;
  std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(), 0);
  if (std::ssize(staging_) >= total * element_bytes) return;
  staging_ = std::vector<std::byte>();  // So as never to hold both.
  staging_.resize(total * element_bytes);
}

const std::byte* Parts::pack(const std::byte* buffer) {
  if (!is_staged_) return buffer;
  for (size_t i = 0; i < messages_.size(); ++i)
    shardplan::pack(messages_[i], range_, element_bytes_, buffer,
                    staging_.data() + offsets[i] * element_bytes_);
  return staging_.data();
}

void Parts::unpack(std::byte* buffer) const {
  for (size_t i = 0; is_staged_ && i < messages_.size(); ++i)
    shardplan::unpack(messages_[i], range_, element_bytes_, staging_.data() + offsets[i] * element_bytes_,
                      buffer);
}

}  // namespace shardplan
