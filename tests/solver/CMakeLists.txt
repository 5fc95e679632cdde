shardplan_test(solver
  SOURCES iopddl_test.cc model_test.cc problems.cc solver_test.cc
  LIBRARIES shardplan::solver shardplan_commands ZLIB::ZLIB)
