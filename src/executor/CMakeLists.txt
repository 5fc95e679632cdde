shardplan_layer(executor
  SOURCES check_redistribution.cc shards.cc simulation.cc sources.cc steps.cc transport.cc verify.cc
  USES program
  PRIVATE glog::glog)
