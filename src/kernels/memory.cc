#include "kernels/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <deque>
#include <memory>
#include <mutex>
#include <new>

#include "common/fail.h"
#include "common/sanitizers.h"

namespace shardplan::kernels {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
// malloc reuses smaller blocks well, and without a lock.
constexpr size_t kSmallestPooled = size_t{64} << 10;

// Stored just before the memory that it describes.
struct Header {
  void* allocation;
  size_t capacity;
};

Header& header_of(std::byte* memory) { return reinterpret_cast<Header*>(memory)[-1]; }

bool is_pooled(size_t bytes) { return bytes >= kSmallestPooled && bytes <= kMostIdleBytes; }

// Eight sizes to each doubling, so that arrays of about one size share blocks.
size_t size_class(size_t bytes) {
  const size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

class Pool {
 public:
  // No other thread may hold the lock as the process forks, or the child would wait for it for ever.
  Pool() {
    const auto unlock = [] { mutex_.unlock(); };
    pthread_atfork([] { mutex_.lock(); }, unlock, unlock);
  }

  // The block freed last, as the likeliest to be in a cache. Null if there is none.
  std::byte* take(size_t capacity) {
    const std::lock_guard lock(mutex_);
    for (size_t i = idle_.size(); i-- > 0;) {
      const Block block = idle_[i];
      if (block.capacity != capacity) continue;
      idle_.erase(idle_.begin() + static_cast<ptrdiff_t>(i));
      bytes_ -= capacity;
      return block.memory;
    }
    return nullptr;
  }

  void put(std::byte* memory, size_t capacity) {
    const std::lock_guard lock(mutex_);
    idle_.push_back({memory, capacity});
    for (bytes_ += capacity; bytes_ > kMostIdleBytes; idle_.pop_front()) {
      bytes_ -= idle_.front().capacity;
      std::free(header_of(idle_.front().memory).allocation);
    }
  }

  size_t bytes() {
    const std::lock_guard lock(mutex_);
    return bytes_;
  }

 private:
  struct Block {
    std::byte* memory;
    size_t capacity;
  };

  static inline std::mutex mutex_;
  std::deque<Block> idle_;  // Oldest first.
  size_t bytes_ = 0;
};

// Never destroyed, since a static array may be freed at any point of the exit.
Pool& pool() {
  static Pool* const kPool = new Pool;
  return *kPool;
}

// Faulting in a large buffer 4 KB at a time takes several times longer than filling it.
void ask_for_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  // Only advice, so a refusal is no error.
  if (std::align(kHugePage, kHugePage, memory, bytes) != nullptr) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
}

std::byte* found(void* memory, size_t bytes) {
  if (memory == nullptr) throw Failure(fmt::format("out of memory for an array of {} bytes", bytes));
  return static_cast<std::byte*>(memory);
}

}  // namespace

std::byte* allocate(size_t bytes) {
  // Slack around a block would hide overruns, and reusing it would hide use after free.
  if (kAddressSanitizer)
    return found(operator new (bytes, std::align_val_t{kAlignment}, std::nothrow), bytes);
  const size_t capacity = is_pooled(bytes) ? size_class(bytes) : bytes;
  if (std::byte* reused = is_pooled(bytes) ? pool().take(capacity) : nullptr) return reused;

  size_t room = capacity + kAlignment;
  void* allocation = found(std::malloc(sizeof(Header) + room), bytes);
  void* start = static_cast<Header*>(allocation) + 1;
  auto* memory = static_cast<std::byte*>(std::align(kAlignment, capacity, start, room));
  if (bytes >= 2 * kHugePage) ask_for_huge_pages(memory, bytes);
  header_of(memory) = {allocation, capacity};
  return memory;
}

void release(std::byte* memory) {
  if (kAddressSanitizer) return operator delete (memory, std::align_val_t{kAlignment});
  const Header header = header_of(memory);
  is_pooled(header.capacity) ? pool().put(memory, header.capacity) : std::free(header.allocation);
}

size_t idle_bytes() { return pool().bytes(); }

}  // namespace shardplan::kernels
