shardplan_test(executor SOURCES executor_test.cc parallel_test.cc training_test.cc LIBRARIES ${WHOLE_PIPELINE})
