find_package(GTest REQUIRED)
include(GoogleTest)

# One test program, NAME_test, per layer.
function(shardplan_test name)
  cmake_parse_arguments(TEST "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${TEST_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE ${TEST_LIBRARIES} fmt::fmt GTest::gmock GTest::gtest_main)
  shardplan_compile_options(${name}_test)
  # Test code compiles several times faster this way, and its time goes into the libraries.
  target_compile_options(${name}_test PRIVATE -O1)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST)
endfunction()

add_subdirectory(layout)
add_subdirectory(cluster)
add_subdirectory(redistribute)
if(SHARDPLAN_PLANNER)
  add_subdirectory(solver)
  add_subdirectory(kernels)
endif()
