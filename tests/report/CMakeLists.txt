shardplan_test(report SOURCES report_test.cc LIBRARIES ${WHOLE_PIPELINE})
