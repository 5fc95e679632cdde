// Highway compiles this file once for each instruction set.
#include "kernels/sink.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sink.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardplan::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

void stream_bytes(std::byte* to, const std::byte* from, int64_t bytes) {
  constexpr int64_t kLine = 64;
  const hn::ScalableTag<uint64_t> d;
  const auto head = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kLine);
  const int64_t end = head + (bytes - head) / kLine * kLine;
  if (head > 0) std::memcpy(to, from, head);
  for (int64_t i = head; i < end; i += sizeof(hn::Vec<decltype(d)>)) {
    hn::Stream(hn::LoadU(d, reinterpret_cast<const uint64_t*>(from + i)), d,
               reinterpret_cast<uint64_t*>(to + i));
  }
  if (end < bytes) std::memcpy(to + end, from + end, bytes - end);
}

}  // namespace shardplan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardplan::kernels {

HWY_EXPORT(stream_bytes);

void Sink::stream(std::byte* to, const std::byte* from, int64_t bytes) {
  HWY_DYNAMIC_DISPATCH(stream_bytes)(to, from, bytes);
}

void Sink::finish_streaming() { hwy::FlushStream(); }

}  // namespace shardplan::kernels
#endif
