#include "common/parallel.h"

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "common/fail.h"
#include "support.h"

namespace shardplan {
namespace {

class Parallel : public testing::TestWithParam<int> {
  void SetUp() override { set_thread_count(GetParam()); }
  void TearDown() override { set_thread_count(0); }
};

TEST_P(Parallel, PiecesDependOnTheGrainAlone) {
  std::mutex mutex;
  std::multiset<std::pair<int64_t, int64_t>> pieces;
  const auto note = [&](int64_t begin, int64_t end) {
    const std::scoped_lock lock(mutex);
    pieces.emplace(begin, end);
  };
  parallel_for(0, 4, note);
  parallel_for(10, 4, note);
  EXPECT_THAT(pieces, testing::ElementsAre(std::pair(0, 4), std::pair(4, 8), std::pair(8, 10)));
}

TEST_P(Parallel, UsesAsManyThreadsAsItIsGiven) {
  std::atomic<int> arrived = 0;
  parallel_for(GetParam(), 1, [&](int64_t, int64_t) {
    for (++arrived; arrived < GetParam();) std::this_thread::yield();
  });
  EXPECT_EQ(arrived, thread_count());
}

TEST_P(Parallel, LoopsNestWithoutReentering) {
  std::atomic<int64_t> sum = 0;
  parallel_for(50, 1, [&](int64_t outer, int64_t) {
    thread_local bool is_inside = false;
    EXPECT_FALSE(std::exchange(is_inside, true));
    parallel_for(100, 1, [&](int64_t inner, int64_t) { sum += outer * 100 + inner; });
    is_inside = false;
  });
  EXPECT_EQ(sum, 5000 * 4999 / 2);
}

TEST_P(Parallel, TheFirstErrorWins) {
  const auto from_499 = [](int64_t index, int64_t) {
    if (index >= 499) fail("piece {}", index);
  };
  EXPECT_EQ(error_of([&] { parallel_for(1000, 1, from_499); }), "piece 499");
}

INSTANTIATE_TEST_SUITE_P(Threads, Parallel, testing::Values(1, 2, 5));

}  // namespace
}  // namespace shardplan
