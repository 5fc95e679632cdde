shardplan_test(calibrate SOURCES fit_test.cc LIBRARIES shardplan::calibrate)
