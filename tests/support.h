#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "shardplan/error.h"

namespace shardplan {

// The folder of outside test data, or an empty path when there is none.
inline std::filesystem::path data_folder() {
  const char* folder = std::getenv("SHARDPLAN_DATA");
  return folder != nullptr ? folder : "";
}

#define SKIP_WITHOUT_DATA() \
  if (::shardplan::data_folder().empty()) GTEST_SKIP() << "SHARDPLAN_DATA is not set"

// The message of the Error that `action` throws.
template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

}  // namespace shardplan
