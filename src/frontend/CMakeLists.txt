shardplan_layer(frontend
  SOURCES assembler.cc control_flow.cc frontend.cc mindspore.cc onnx.cc onnx_marks.cc onnx_nodes.cc
          sequences.cc spec.cc support.cc
          ops/attention.cc ops/elementwise.cc ops/image.cc ops/indexing.cc ops/mask.cc ops/normalization.cc
          ops/ops.cc ops/product.cc ops/recurrent.cc ops/reduction.cc ops/resize.cc ops/shape.cc ops/window.cc
  USES graph
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> onnx_proto ZLIB::ZLIB)
