#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>

#include "shardplan/error.h"

namespace shardplan {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

// Runs `action`, and puts `where` in front of any complaint about its input.
template <class Action>
auto within(const std::string& where, const Action& action) {
  try {
    return action();
  } catch (const Failure& failure) {
    throw Failure(where + ": " + failure.what());
  } catch (const Error& error) {
    throw Error(where + ": " + error.what());
  }
}

}  // namespace shardplan
