# A conda environment that builds and tests shardplan. See docs/building.md.
name: shardplan
channels: [conda-forge]
dependencies:
  - cli11
  - cmake
  - cxx-compiler
  - eigen
  - fmt
  - glog
  - gmock
  - gtest
  - libhwy
  - libonnx
  - libprotobuf
  - ninja
  - nlohmann_json
  - openblas=*=openmp*
  - openmpi
  - tbb-devel
  - zlib
