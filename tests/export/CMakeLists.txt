shardplan_test(export SOURCES export_test.cc strategy_file_test.cc
  LIBRARIES ${WHOLE_PIPELINE} shardplan::export nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_compile_definitions(export_test PRIVATE
  SHARDPLAN_PROGRAM="$<TARGET_FILE:shardplan>" SHARDPLAN_SOURCE="${PROJECT_SOURCE_DIR}")
add_dependencies(export_test shardplan)
