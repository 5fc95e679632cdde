// Planted faults, which our allocator and our loops must not hide from a sanitizer.
#include <atomic>
#include <thread>

#include "common/parallel.h"
#include "common/sanitizers.h"
#include "shardplan/kernels/array.h"
#include "support.h"

namespace shardplan {
namespace {

class Sanitizer : public testing::Test {
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

void overwrite(volatile std::byte* place) { *place = std::byte{1}; }

TEST_F(Sanitizer, SeesWritesOutsideAnArray) {
  if (!kAddressSanitizer) GTEST_SKIP() << "needs AddressSanitizer";
  for (const int64_t size : {3, 100'001}) {
    Array array(DType::kInt8, {size});
    EXPECT_DEATH(overwrite(array.bytes() + size), "heap-buffer-overflow");
    EXPECT_DEATH(overwrite(array.bytes() - 1), "heap-buffer-overflow");
  }
}

TEST_F(Sanitizer, SeesWritesToAFreedArray) {
  if (!kAddressSanitizer) GTEST_SKIP() << "needs AddressSanitizer";
  std::byte* freed = Array(DType::kInt8, {100'000}).bytes();
  const Array successor(DType::kInt8, {100'000});
  EXPECT_DEATH(overwrite(freed), "heap-use-after-free");
}

void race_between_pieces() {
  set_thread_count(2);
  std::byte shared{};
  // The pieces take turns on two threads, in a way that orders nothing else.
  std::atomic<int64_t> turn = 0;
  parallel_for(2, 1, [&](int64_t piece, int64_t) {
    while (turn.load(std::memory_order_relaxed) < piece) std::this_thread::yield();
    overwrite(&shared);
    turn.fetch_add(1, std::memory_order_relaxed);
    while (turn.load(std::memory_order_relaxed) < 2) std::this_thread::yield();
  });
  std::abort();
}

TEST_F(Sanitizer, SeesARaceBetweenThePiecesOfALoop) {
  if (!kThreadSanitizer) GTEST_SKIP() << "needs ThreadSanitizer";
  EXPECT_DEATH(race_between_pieces(), "data race.*overwrite");
}

}  // namespace
}  // namespace shardplan
