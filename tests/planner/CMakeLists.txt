shardplan_test(planner
  SOURCES every_candidate_test.cc fusion_test.cc halo_test.cc models_test.cc pitfalls_test.cc rewrite_test.cc search_test.cc
          strategy_test.cc traffic_test.cc training_search_test.cc
  LIBRARIES ${WHOLE_PIPELINE} ZLIB::ZLIB)
shardplan_test(training SOURCES training_test.cc LIBRARIES ${WHOLE_PIPELINE} ZLIB::ZLIB)
shardplan_test(targets SOURCES targets_test.cc LIBRARIES ${WHOLE_PIPELINE} shardplan::export)
