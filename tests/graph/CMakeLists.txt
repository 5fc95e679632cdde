shardplan_test(graph SOURCES fuse_test.cc gradient_test.cc layer_gradient_test.cc training_test.cc LIBRARIES ${WHOLE_PIPELINE})
