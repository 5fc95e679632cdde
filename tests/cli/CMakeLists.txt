shardplan_test(cli SOURCES cli_test.cc LIBRARIES shardplan::kernels nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_compile_definitions(cli_test PRIVATE
  SHARDPLAN_PROGRAM="$<TARGET_FILE:shardplan>" SHARDPLAN_SOURCE="${PROJECT_SOURCE_DIR}")
add_dependencies(cli_test shardplan)
