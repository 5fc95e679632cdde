shardplan_test(redistribute
  SOURCES brute_force_test.cc plans_test.cc random_plans_test.cc rank_step_test.cc step_test.cc
  LIBRARIES shardplan::redistribute nlohmann_json::nlohmann_json)
if(SHARDPLAN_PLANNER)
  target_sources(redistribute_test PRIVATE command_test.cc)
  target_link_libraries(redistribute_test PRIVATE shardplan_commands)
else()
  # The check of a redistribution needs only the core layers.
  set(check check_redistribution.cc machine_memory.cc mailbox.cc regions.cc rounds.cc)
  list(TRANSFORM check PREPEND ${PROJECT_SOURCE_DIR}/src/executor/)
  target_sources(redistribute_test PRIVATE ${check})
endif()
