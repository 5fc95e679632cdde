shardplan_test(frontend
  SOURCES onnx_import_test.cc onnx_node_test.cc ops_test.cc schema_test.cc spec_test.cc
  LIBRARIES ${WHOLE_PIPELINE} nlohmann_json::nlohmann_json onnx_proto ZLIB::ZLIB)
target_compile_definitions(frontend_test PRIVATE SHARDPLAN_SOURCE="${PROJECT_SOURCE_DIR}")
