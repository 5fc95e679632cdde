#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>

namespace shardplan {

// When the planner must settle for what it has: after so many seconds, or on request.
struct Deadline {
  std::optional<double> seconds;
  const std::atomic<bool>* stop = nullptr;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();

  std::optional<double> seconds_left() const {
    if (!seconds) return std::nullopt;
    return std::max(
        0.0, *seconds - std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  bool has_passed() const { return (stop != nullptr && *stop) || seconds_left() == 0.0; }
};

}  // namespace shardplan
