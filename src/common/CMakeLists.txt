shardplan_layer(parallel SOURCES parallel.cc PRIVATE TBB::tbb)
