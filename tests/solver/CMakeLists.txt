shardplan_test(solver
  SOURCES iopddl_test.cc model_test.cc problems.cc solver_test.cc ${PROJECT_SOURCE_DIR}/tools/solve_command.cc
  LIBRARIES shardplan::solver ZLIB::ZLIB)
target_include_directories(solver_test PRIVATE ${PROJECT_SOURCE_DIR}/tools)
