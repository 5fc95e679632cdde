shardplan_test(solver SOURCES problems.cc solver_test.cc LIBRARIES shardplan::solver)
