shardplan_test(layout
  SOURCES arrangement_test.cc conformance_test.cc layout_test.cc shape_test.cc
  LIBRARIES shardplan::layout nlohmann_json::nlohmann_json)
