shardplan_layer(cluster CORE
  SOURCES cluster.cc cluster_file.cc presets.cc
  USES layout
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
