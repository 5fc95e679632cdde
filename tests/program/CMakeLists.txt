shardplan_test(schedule SOURCES overlap_test.cc timeline_test.cc LIBRARIES shardplan::program)
shardplan_test(program SOURCES plan_file_test.cc LIBRARIES ${WHOLE_PIPELINE} ZLIB::ZLIB)
target_compile_definitions(program_test PRIVATE SHARDPLAN_SOURCE="${PROJECT_SOURCE_DIR}")
