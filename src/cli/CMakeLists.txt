# What the command's flags mean. The Python package takes the same ones as keywords.
shardplan_layer(cli
  SOURCES arguments.cc output_files.cc planning.cc running.cc stored_plan.cc
  USES executor export frontend planner report
  PRIVATE ZLIB::ZLIB)
