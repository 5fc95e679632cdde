shardplan_layer(layout CORE
  SOURCES arrangement.cc device_matrix.cc dtype.cc merge.cc mesh.cc names.cc parse.cc print.cc shape.cc split.cc
          tensor_layout.cc tensor_map.cc ../common/json.cc
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
