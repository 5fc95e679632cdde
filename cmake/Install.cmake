include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/shardplan)

install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT shardplan-core NAMESPACE shardplan:: DESTINATION ${package_dir})
if(SHARDPLAN_PLANNER)
  install(EXPORT shardplan-planner NAMESPACE shardplan:: DESTINATION ${package_dir})
  install(FILES proto/plan.proto DESTINATION ${CMAKE_INSTALL_DATADIR}/shardplan)
endif()
write_basic_package_version_file(shardplanConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/shardplanConfig.cmake cmake/shardplanProtos.cmake ${PROJECT_BINARY_DIR}/shardplanConfigVersion.cmake
  DESTINATION ${package_dir})
