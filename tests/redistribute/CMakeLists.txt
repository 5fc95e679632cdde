set(executor ${PROJECT_SOURCE_DIR}/src/executor)
shardplan_test(redistribute
  SOURCES random_plans_test.cc
          ${executor}/check_redistribution.cc ${executor}/steps.cc ${executor}/transport.cc
  LIBRARIES shardplan::redistribute)
