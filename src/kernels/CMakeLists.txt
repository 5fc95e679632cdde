shardplan_layer(kernels
  SOURCES apply.cc array.cc best.cc contract.cc convert.cc copy.cc functions.cc gather.cc lists.cc npy.cc
          rank.cc reduce.cc scatter.cc window.cc
  USES layout
  PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen> hwy::hwy)
# Nothing here reads errno or floating-point flags, and keeping them exact stops loops from vectorising.
target_compile_options(shardplan_kernels PRIVATE -fno-math-errno -fno-trapping-math)
# A short loop that happens to straddle two cache lines runs at half speed.
target_compile_options(shardplan_kernels PRIVATE -falign-loops=32)
