shardplan_proto(PLAN_SOURCE plan.proto)
shardplan_layer(program
  SOURCES buckets.cc families.cc forecast.cc ledger.cc lineup.cc overlap.cc plan_file.cc plan_outline.cc prices.cc program.cc
          schedule.cc timeline.cc ${PLAN_SOURCE}
  USES graph redistribute
  PRIVATE protobuf::libprotobuf ZLIB::ZLIB)
target_include_directories(shardplan_program SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
