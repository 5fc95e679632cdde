shardplan_layer(layout CORE SOURCES dtype.cc merge.cc names.cc shape.cc)
