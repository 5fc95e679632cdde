# A project of its own. It uses an installed shardplan, or fetches one if SHARDPLAN_URL is set.
cmake_minimum_required(VERSION 3.25)
project(shardplan_examples LANGUAGES CXX)

if(SHARDPLAN_URL)
  include(FetchContent)
  FetchContent_Declare(shardplan GIT_REPOSITORY ${SHARDPLAN_URL} GIT_TAG main)
  FetchContent_MakeAvailable(shardplan)
else()
  find_package(shardplan REQUIRED)
endif()

add_executable(redistribute redistribute.cc)
target_link_libraries(redistribute PRIVATE shardplan::redistribute)

if(TARGET shardplan::planner)
  add_executable(plan plan.cc)
  target_link_libraries(plan PRIVATE shardplan::frontend shardplan::planner shardplan::executor shardplan::report)
  add_executable(train train.cc)
  target_link_libraries(train PRIVATE shardplan::frontend shardplan::planner shardplan::export shardplan::report)
  add_executable(solve solve.cc)
  target_link_libraries(solve PRIVATE shardplan::solver)
endif()
