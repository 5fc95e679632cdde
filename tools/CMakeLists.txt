find_package(CLI11 REQUIRED)

# What the commands do, which tests also call.
add_library(shardplan_commands STATIC
  calibrate_command.cc layout_command.cc plan_command.cc report_command.cc run_command.cc solve_command.cc
  redistribute/problem_file.cc redistribute/report_json.cc redistribute/report_text.cc redistribute/run.cc)
target_include_directories(shardplan_commands PUBLIC ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(shardplan_commands PUBLIC
  shardplan::calibrate shardplan::cli fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
shardplan_compile_options(shardplan_commands)

add_executable(shardplan export_command.cc main.cc redistribute_command.cc reshard_command.cc)
target_compile_definitions(shardplan PRIVATE SHARDPLAN_VERSION="${PROJECT_VERSION}")
target_link_libraries(shardplan PRIVATE shardplan_commands shardplan::checkpoint shardplan::export CLI11::CLI11)
set_target_properties(shardplan PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
shardplan_compile_options(shardplan)
# Parsing flags takes no time, but optimising the parser does.
target_compile_options(shardplan PRIVATE -O1)
if(TARGET shardplan_mpi)
  add_dependencies(shardplan shardplan_mpi)
  # One search path serves both places. CMake would pad a separate one with empty entries, which mean the current folder.
  set_target_properties(shardplan PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON
    INSTALL_RPATH "$ORIGIN/modules;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}/shardplan")
endif()
install(TARGETS shardplan)
