shardplan_layer(report
  SOURCES json.cc layout_text.cc plan_text.cc repeats.cc
  USES program
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
