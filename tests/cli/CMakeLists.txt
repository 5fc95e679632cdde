shardplan_test(cli SOURCES cli_test.cc limits_test.cc saved_files_test.cc
  LIBRARIES shardplan::kernels nlohmann_json::nlohmann_json onnx_proto ZLIB::ZLIB)
target_compile_definitions(cli_test PRIVATE
  SHARDPLAN_PROGRAM="$<TARGET_FILE:shardplan>" SHARDPLAN_SOURCE="${PROJECT_SOURCE_DIR}")
add_dependencies(cli_test shardplan)

add_executable(call_timer ${PROJECT_SOURCE_DIR}/tools/benchmarks/call_timer.cc)
target_include_directories(call_timer PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(call_timer PRIVATE shardplan::checkpoint shardplan::cli shardplan::export fmt::fmt ZLIB::ZLIB)
shardplan_compile_options(call_timer)
