protobuf_generate_cpp(PLAN_SOURCE PLAN_HEADER ${PROJECT_SOURCE_DIR}/proto/plan.proto)
set_source_files_properties(${PLAN_SOURCE} PROPERTIES COMPILE_OPTIONS -w)
shardplan_layer(program
  SOURCES buckets.cc families.cc forecast.cc ledger.cc lineup.cc overlap.cc plan_file.cc plan_outline.cc prices.cc program.cc
          schedule.cc timeline.cc ${PLAN_SOURCE}
  USES graph redistribute
  PRIVATE protobuf::libprotobuf ZLIB::ZLIB)
target_include_directories(shardplan_program SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
