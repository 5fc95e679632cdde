shardplan_layer(executor
  SOURCES audit.cc check_redistribution.cc difference.cc microbatches.cc shards.cc simulation.cc sources.cc
          steps.cc training.cc transport.cc verify.cc
  USES program
  PRIVATE glog::glog)
