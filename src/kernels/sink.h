#pragma once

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
    if (streams_ && bytes >= kShortest) return stream(to, from, bytes);
    std::memcpy(to, from, bytes);
  }

  // make(place) writes the bytes that belong at `to`.
  template <class Make>
  void fill(std::byte* to, int64_t bytes, const Make& make) {
    const bool is_staged = streams_ && bytes >= kShortest && bytes <= kPiece;
    make(is_staged ? buffer_ : to);
    if (is_staged) stream(to, buffer_, bytes);
  }

 private:
  // Only whole cache lines can be streamed.
  static constexpr int64_t kShortest = 256;

  static void stream(std::byte* to, const std::byte* from, int64_t bytes);
  // Until then, other threads may not see what was streamed.
  static void finish_streaming();

  bool streams_;
  alignas(64) std::byte buffer_[kPiece];
};

}  // namespace shardplan::kernels
