shardplan_test(executor
  SOURCES executor_test.cc faults_test.cc parallel_test.cc room_test.cc supply_test.cc training_test.cc
  LIBRARIES ${WHOLE_PIPELINE})

add_executable(plan_timer ${PROJECT_SOURCE_DIR}/tools/benchmarks/plan_timer.cc)
target_include_directories(plan_timer PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(plan_timer PRIVATE shardplan::executor fmt::fmt ZLIB::ZLIB)
shardplan_compile_options(plan_timer)
