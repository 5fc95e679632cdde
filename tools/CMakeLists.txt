find_package(CLI11 REQUIRED)

add_executable(shardplan
  calibrate_command.cc export_command.cc layout_command.cc main.cc plan_command.cc
  redistribute_command.cc report_command.cc reshard_command.cc run_command.cc solve_command.cc
  redistribute/problem_file.cc redistribute/report_json.cc redistribute/report_text.cc redistribute/run.cc)
target_include_directories(shardplan PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(shardplan PRIVATE SHARDPLAN_VERSION="${PROJECT_VERSION}")
target_link_libraries(shardplan PRIVATE
  shardplan::calibrate shardplan::checkpoint shardplan::cli shardplan::export
  CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
set_target_properties(shardplan PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
shardplan_compile_options(shardplan)
# Parsing flags takes no time, but optimising the parser does.
set_source_files_properties(export_command.cc main.cc redistribute_command.cc PROPERTIES COMPILE_OPTIONS -O1)
if(TARGET shardplan_mpi)
  add_dependencies(shardplan shardplan_mpi)
  # One search path serves both places. CMake would pad a separate one with empty entries, which mean the current folder.
  set_target_properties(shardplan PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON
    INSTALL_RPATH "$ORIGIN/modules;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}/shardplan")
endif()
install(TARGETS shardplan)
