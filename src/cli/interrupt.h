#pragma once

#include <atomic>
#include <csignal>

namespace shardplan::cli {

inline std::atomic<bool> interrupted = false;

// While one of these lives, Ctrl-C sets that flag, which asks a search for its best answer so far.
class InterruptHandler {
 public:
  InterruptHandler() : previous_(std::signal(SIGINT, [](int) { interrupted = true; })) {}
  InterruptHandler(const InterruptHandler&) = delete;
  InterruptHandler& operator=(const InterruptHandler&) = delete;
  ~InterruptHandler() {
    std::signal(SIGINT, previous_);
    interrupted = false;
  }

 private:
  void (*previous_)(int);
};

}  // namespace shardplan::cli
