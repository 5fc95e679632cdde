#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace shardplan::kernels {

// Writes a kernel's output. One too large to stay in the caches goes around them, which saves reading each
// line before it is overwritten.
class Sink {
 public:
  // The largest piece that `fill` streams.
  static constexpr int64_t kPiece = 8192;

  explicit Sink(int64_t output_bytes) : streams_(output_bytes >= int64_t{16} << 20) {}
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  ~Sink() {
    if (streams_) finish_streaming();
  }

  bool streams() const { return streams_; }

  void copy(std::byte* to, const std::byte* from, int64_t bytes) const {
    if (is_worth_streaming(to, bytes)) return stream(to, from, bytes);
    std::memcpy(to, from, bytes);
  }

  // Says that a short copy is coming, somewhere that the processor would not guess.
  void expect(const std::byte* to, int64_t bytes) const {
    if (bytes >= kLongPiece || is_worth_streaming(to, bytes)) return;
    for (int64_t i = 0; i < bytes + 64; i += 64) __builtin_prefetch(to + std::min(i, bytes - 1), 1);
  }

  // make(place) writes the bytes that belong at `to`.
  template <class Make>
  void fill(std::byte* to, int64_t bytes, const Make& make) {
    const bool is_staged = is_worth_streaming(to, bytes) && bytes <= kPiece;
    make(is_staged ? buffer_ : to);
    if (is_staged) stream(to, buffer_, bytes);
  }

 private:
  static constexpr int64_t kLongPiece = 1024;

  // Only whole cache lines can be streamed, and the ragged ends of a short piece cost more than that saves.
  bool is_worth_streaming(const std::byte* to, int64_t bytes) const {
    const bool is_ragged = (reinterpret_cast<uintptr_t>(to) | bytes) % 64 != 0;
    return streams_ && bytes >= (is_ragged ? kLongPiece : 256);
  }

  static void stream(std::byte* to, const std::byte* from, int64_t bytes);
  // Until then, other threads may not see what was streamed.
  static void finish_streaming();

  bool streams_;
  alignas(64) std::byte buffer_[kPiece];
};

}  // namespace shardplan::kernels
