shardplan_test(frontend
  SOURCES onnx_import_test.cc onnx_node_test.cc ops_test.cc spec_test.cc
  LIBRARIES ${WHOLE_PIPELINE} onnx_proto ZLIB::ZLIB)
