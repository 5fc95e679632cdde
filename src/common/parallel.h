// Loops that are spread over the cores.
#pragma once

#include <cstdint>
#include <functional>

namespace shardplan {

// Calls body(begin, end) for each piece of [0, count). The pieces hold `grain` indices, the last perhaps
// fewer, however many threads there are. A single piece runs on the caller and starts no thread, so a grain
// should be about 100 us of work.
//
// Loops may nest, and a thread that waits for an inner loop takes no work from an outer one. If pieces throw,
// the first one's exception is passed on.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

// The most threads that a loop uses. By default, one for each core that this process may run on.
int thread_count();
// 0 restores the default. No loop may be running.
void set_thread_count(int count);

}  // namespace shardplan
