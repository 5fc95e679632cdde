# Finds Protobuf and ONNX, for this build and for projects that use an installed one. The arguments go to find_package.
macro(shardplan_find_protos)
  # Only Protobuf's own package knows which Abseil libraries it needs. Debian 12 has none, and needs no Abseil.
  find_package(Protobuf CONFIG QUIET)
  if(NOT Protobuf_FOUND)
    find_package(Protobuf MODULE ${ARGN})
  endif()
  if(Protobuf_FOUND)
    find_package(ONNX ${ARGN})
  endif()
  if(TARGET ONNX::onnx_proto AND NOT TARGET onnx_proto)
    add_library(onnx_proto ALIAS ONNX::onnx_proto)
  endif()
endmacro()
