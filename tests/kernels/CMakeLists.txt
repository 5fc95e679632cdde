shardplan_test(kernels
  SOURCES array_test.cc copy_test.cc function_test.cc gather_test.cc math_test.cc npy_test.cc rank_test.cc
          reduce_test.cc sanitizer_test.cc sink_test.cc window_test.cc
  LIBRARIES shardplan::kernels hwy::hwy)

add_executable(kernel_timer ${PROJECT_SOURCE_DIR}/tools/benchmarks/kernel_timer.cc)
target_link_libraries(kernel_timer PRIVATE shardplan::kernels)
shardplan_compile_options(kernel_timer)
