// Gives up long work part way. Graphs check as they grow, the planner as it prices, and loops before each
// piece.
#pragma once

#include <atomic>
#include <exception>
#include <utility>

namespace shardplan {

// Not an Error, so that nothing takes it for bad input and tries another way.
struct Interrupted : std::exception {};

// While one lives, work on this thread throws Interrupted soon after the flag is set.
class Interruptible {
 public:
  static inline thread_local const std::atomic<bool>* current = nullptr;

  explicit Interruptible(const std::atomic<bool>* stop) : outer_(std::exchange(current, stop)) {}
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible() { current = outer_; }

 private:
  const std::atomic<bool>* outer_;
};

// The same work, to be interrupted with this thread's wherever it runs.
template <class Work>
auto interruptible(Work work) {
  return [work = std::move(work), stop = Interruptible::current]() mutable {
    const Interruptible scope(stop);
    return work();
  };
}

inline void check_interruption() {
  if (Interruptible::current != nullptr && *Interruptible::current) throw Interrupted();
}

}  // namespace shardplan
