shardplan_layer(kernels
  SOURCES apply.cc array.cc best.cc contract.cc convert.cc copy.cc derivative.cc floats.cc functions.cc gather.cc
          lists.cc npy.cc matrix_product.cc memory.cc rank.cc reduce.cc row_folds.cc scatter.cc sink.cc transpose.cc
          vectorised.cc window.cc
  USES layout parallel
  PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen> hwy::hwy)
# Nothing here reads errno or floating-point flags, and keeping them exact stops loops from vectorising.
target_compile_options(shardplan_kernels PRIVATE -fno-math-errno -fno-trapping-math)
# A short loop that happens to straddle two cache lines runs at half speed.
target_compile_options(shardplan_kernels PRIVATE -falign-loops=32)
# Highway compiles for the baseline, AVX2, AVX-512 and NEON. Vectors are kept in arrays, which rules out those
# whose size is not known at compile time.
if(hwy_VERSION VERSION_LESS 1.0.4)
  set(disabled "(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
else()
  # Later versions keep adding variants of AVX-512 and NEON, which would only slow the build.
  set(disabled "(~(HWY_SCALAR|HWY_EMU128|HWY_SSE2|HWY_AVX2|HWY_AVX3|HWY_NEON|HWY_NEON_WITHOUT_AES))")
endif()
target_compile_definitions(shardplan_kernels PRIVATE "HWY_DISABLED_TARGETS=${disabled}")
# A multiply-add that the compiler fused in a loop but not in its remainder would make results depend on position.
set_source_files_properties(floats.cc functions.cc reduce.cc row_folds.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

target_include_directories(shardplan_kernels SYSTEM PRIVATE ${OPENBLAS_INCLUDE_DIR})
target_link_libraries(shardplan_kernels PRIVATE ${OPENBLAS_LIBRARY} gomp)
# matrix_product.cc supplies its workspaces.
target_link_libraries(shardplan_kernels PRIVATE
  -Wl,--wrap=blas_memory_alloc,--wrap=blas_memory_free,--wrap=blas_thread_init)

shardplan_highway_sources(best.cc floats.cc row_folds.cc sink.cc vectorised.cc)
