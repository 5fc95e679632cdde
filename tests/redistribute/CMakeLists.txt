# The check of a redistribution and the command's logic need only the core layers, so they are tested with them.
set(executor ${PROJECT_SOURCE_DIR}/src/executor)
set(command ${PROJECT_SOURCE_DIR}/tools/redistribute)
shardplan_test(redistribute
  SOURCES brute_force_test.cc command_test.cc plans_test.cc random_plans_test.cc rank_step_test.cc step_test.cc
          ${executor}/check_redistribution.cc ${executor}/machine_memory.cc ${executor}/mailbox.cc
          ${executor}/regions.cc ${executor}/rounds.cc
          ${command}/problem_file.cc ${command}/report_json.cc ${command}/report_text.cc ${command}/run.cc
          ${PROJECT_SOURCE_DIR}/src/cli/arguments.cc
  LIBRARIES shardplan::redistribute nlohmann_json::nlohmann_json)
target_include_directories(redistribute_test PRIVATE ${PROJECT_SOURCE_DIR}/tools)
