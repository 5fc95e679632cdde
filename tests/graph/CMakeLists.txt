shardplan_test(graph SOURCES gradient_test.cc LIBRARIES ${WHOLE_PIPELINE})
