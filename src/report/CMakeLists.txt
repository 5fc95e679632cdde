shardplan_layer(report
  SOURCES json.cc layout_text.cc plan_text.cc
  USES program
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
