shardplan_layer(target SOURCES cuts.cc dtensor_placements.cc target.cc USES layout)

shardplan_proto(STRATEGY_SOURCE mindspore_strategy.proto)
shardplan_layer(export
  SOURCES contents.cc dtensor.cc dtensor_modules.cc export.cc jax.cc json_text.cc mindspore_export.cc
          strategy_file.cc strategy_layouts.cc
          strategy_pins.cc ${STRATEGY_SOURCE}
  USES report target
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> protobuf::libprotobuf)
target_include_directories(shardplan_export SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
