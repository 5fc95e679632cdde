shardplan_layer(parallel SOURCES parallel.cc PRIVATE TBB::tbb)
# ThreadSanitizer would see oneTBB's templates, but not the library that orders them. So it sees neither,
# and parallel.cc tells it the order.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=[a-z,]*thread")
  target_compile_options(shardplan_parallel PRIVATE -fno-sanitize=thread)
  target_compile_definitions(shardplan_parallel PRIVATE SHARDPLAN_TELL_THREAD_SANITIZER)
endif()
