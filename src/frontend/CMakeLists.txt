shardplan_layer(frontend
  SOURCES assembler.cc builder.cc frontend.cc mindspore.cc onnx.cc spec.cc
          ops/elementwise.cc ops/indexing.cc ops/ops.cc ops/product.cc ops/reduction.cc ops/shape.cc
          ops/normalization.cc ops/window.cc
  USES graph
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> onnx_proto ZLIB::ZLIB)
