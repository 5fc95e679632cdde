// The memory behind arrays. Any thread may call these.
#pragma once

#include <cstddef>

namespace shardplan::kernels {

inline constexpr size_t kAlignment = 64;
// Freed blocks are kept for reuse up to this total, since a fresh page costs more than filling it.
inline constexpr size_t kMostIdleBytes = size_t{512} << 20;

// Throws Failure if there is no memory left.
std::byte* allocate(size_t bytes);
void release(std::byte* memory);
size_t idle_bytes();

}  // namespace shardplan::kernels
