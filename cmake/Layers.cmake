function(shardplan_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers
                                           $<$<BOOL:${SHARDPLAN_WERROR}>:-Werror>)
  # GCC 12 reports overlaps that cannot happen inside std::string's operator+.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
  # Clang reports that libstdc++ 12's stable_sort calls a deprecated function.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
endfunction()

# One layer of the architecture: a library `shardplan::NAME` that links only the layers it USES.
# Layers marked CORE install without the planner's dependencies.
function(shardplan_layer name)
  cmake_parse_arguments(LAYER "CORE" "" "SOURCES;USES;PRIVATE" ${ARGN})
  set(target shardplan_${name})
  add_library(${target} STATIC ${LAYER_SOURCES})
  add_library(shardplan::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE ${PROJECT_SOURCE_DIR}/src)
  list(TRANSFORM LAYER_USES PREPEND shardplan::)
  target_link_libraries(${target} PUBLIC ${LAYER_USES} PRIVATE fmt::fmt ${LAYER_PRIVATE})
  shardplan_compile_options(${target})
  # Position-independent code would otherwise stop calls within a file from being inlined.
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  if(LAYER_CORE)
    install(TARGETS ${target} EXPORT shardplan-core)
  else()
    install(TARGETS ${target} EXPORT shardplan-planner)
  endif()
endfunction()

# Generates the code of a file in proto/ into the current build folder, and sets the variable to its sources.
function(shardplan_proto variable file)
  protobuf_generate(APPEND_PATH LANGUAGE cpp OUT_VAR sources PROTOS ${PROJECT_SOURCE_DIR}/proto/${file})
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -w)
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Files that include themselves, once for each of Highway's instruction sets.
function(shardplan_highway_sources)
  set_source_files_properties(${ARGN} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  # Checking every pointer to a vector makes these take minutes to compile. Loads and stores are still checked.
  if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=[a-z,]*address")
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS
      -fno-sanitize=alignment,null,object-size,pointer-overflow -fno-sanitize-address-use-after-scope
      $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=fuzzer-no-link>)
  endif()
endfunction()
