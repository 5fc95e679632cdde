// Under mpirun every process runs every test, so none may leave one early.
#include <gtest/gtest.h>

#include "executor/world.h"

int main(int argc, char** argv) {
  shardplan::World& world = shardplan::join_world();
  GTEST_FLAG_SET(catch_exceptions, world.simulates());
  GTEST_FLAG_SET(brief, !world.leads());
  testing::InitGoogleTest(&argc, argv);
  try {
    const int status = RUN_ALL_TESTS();
    world.leave();
    return status;
  } catch (const std::exception& error) {
    world.abort(error.what(), 1);
  }
  return 1;
}
