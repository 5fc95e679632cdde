set(descriptors ${CMAKE_CURRENT_BINARY_DIR}/protos.descriptors)
set(protos ${PROJECT_SOURCE_DIR}/proto/plan.proto ${PROJECT_SOURCE_DIR}/proto/mindspore_strategy.proto)
add_custom_command(OUTPUT ${descriptors} DEPENDS ${protos}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto --descriptor_set_out=${descriptors} ${protos})

add_library(fuzzers OBJECT json_mutators.cc proto_mutators.cc readers.cc seeds.cc text_mutators.cc ${descriptors})
target_include_directories(fuzzers PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzzers PUBLIC
  ${WHOLE_PIPELINE} shardplan::checkpoint fmt::fmt GTest::gmock nlohmann_json::nlohmann_json onnx_proto ZLIB::ZLIB)
target_compile_definitions(fuzzers PRIVATE
  SHARDPLAN_SOURCE="${PROJECT_SOURCE_DIR}" SHARDPLAN_DESCRIPTORS="${descriptors}")
shardplan_compile_options(fuzzers)
target_compile_options(fuzzers PRIVATE -O1)

shardplan_test(fuzz SOURCES fuzz_test.cc LIBRARIES fuzzers)

# tools/fuzz builds it, with Clang.
add_executable(fuzz_reader EXCLUDE_FROM_ALL libfuzzer.cc)
target_link_libraries(fuzz_reader PRIVATE fuzzers)
target_link_options(fuzz_reader PRIVATE -fsanitize=fuzzer)
shardplan_compile_options(fuzz_reader)
