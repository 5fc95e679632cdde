foreach(way installed installed_without_protobuf fetched)
  add_test(NAME package.${way}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/use_from_outside ${way} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}
            -G ${CMAKE_GENERATOR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} "-DCMAKE_CXX_FLAGS=${CMAKE_CXX_FLAGS}"
            "-DCMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}")
  # Installing writes a manifest into the build folder.
  set_tests_properties(package.${way} PROPERTIES RESOURCE_LOCK install COST 60)
endforeach()
set_tests_properties(package.fetched PROPERTIES RESOURCE_LOCK "")
