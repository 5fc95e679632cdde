shardplan_test(graph SOURCES gradient_test.cc layer_gradient_test.cc LIBRARIES ${WHOLE_PIPELINE})
