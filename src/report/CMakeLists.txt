shardplan_layer(report
  SOURCES fused_nodes.cc json.cc layout_text.cc listing.cc parameters.cc plan_text.cc repeats.cc summary.cc trace.cc
          named_layouts.cc
  USES program
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
