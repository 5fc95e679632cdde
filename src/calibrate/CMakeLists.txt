shardplan_layer(calibrate
  SOURCES calibrate.cc fit.cc probes.cc
  USES executor planner)
