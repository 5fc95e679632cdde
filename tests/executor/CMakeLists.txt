shardplan_test(executor SOURCES executor_test.cc LIBRARIES ${WHOLE_PIPELINE})
