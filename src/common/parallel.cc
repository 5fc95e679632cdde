#include "common/parallel.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <mutex>

#include "common/interruption.h"

#ifdef SHARDPLAN_TELL_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace shardplan {
namespace {

// Tells ThreadSanitizer of an order that oneTBB keeps: what precedes give() also precedes what follows
// take().
struct Handover {
#ifdef SHARDPLAN_TELL_THREAD_SANITIZER
  void give() { __tsan_release(this); }
  void take() { __tsan_acquire(this); }
#else
  void give() {}
  void take() {}
#endif
};

int chosen_count = 0;

struct Team {
  int size = thread_count();
  tbb::global_control limit{tbb::global_control::max_allowed_parallelism, static_cast<size_t>(size)};
  tbb::task_arena arena{size};
};

std::mutex team_mutex;
std::unique_ptr<Team> team;

// Made by the first loop that needs it.
tbb::task_arena& arena() {
  // A forked child has none of the team's threads, and may have copies of locks that they held.
  [[maybe_unused]] static const int forsakes_team = pthread_atfork(nullptr, nullptr, [] {
    chosen_count = 1;
    std::ignore = team.release();
  });
  const std::scoped_lock lock(team_mutex);
  if (!team) team = std::make_unique<Team>();
  return team->arena;
}

}  // namespace

int thread_count() {
  if (chosen_count > 0) return chosen_count;
  static const int cores = tbb::info::default_concurrency();
  return cores;
}

void set_thread_count(int count) {
  chosen_count = count;
  team.reset();
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  if (count <= 0) return;
  grain = std::clamp<int64_t>(grain, 1, count);
  const int64_t pieces = (count - 1) / grain + 1;
  const auto run = [&, stop = Interruptible::current](int64_t piece) {
    const Interruptible scope(stop);
    check_interruption();
    body(piece * grain, std::min(count, (piece + 1) * grain));
  };
  if (pieces == 1 || thread_count() == 1) {
    for (int64_t piece = 0; piece < pieces; ++piece) run(piece);
    return;
  }

  std::mutex mutex;
  std::atomic<int64_t> first_failed = pieces;
  std::exception_ptr error;
  const auto attempt = [&](int64_t piece) {
    try {
      if (piece < first_failed) run(piece);
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (piece > first_failed) return;
      first_failed = piece;
      error = std::current_exception();
    }
  };
  Handover to_pieces, from_pieces;
  const auto in_order = [&](int64_t piece) {
    to_pieces.take();
    attempt(piece);
    from_pieces.give();
  };
  to_pieces.give();
  arena().execute(
      [&] { tbb::this_task_arena::isolate([&] { tbb::parallel_for(int64_t{0}, pieces, in_order); }); });
  from_pieces.take();
  if (error) std::rethrow_exception(error);
}

}  // namespace shardplan
