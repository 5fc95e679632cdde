# The same tests run on simulated devices, and on 2, 3 and 4 processes.
shardplan_test(world SOURCES main.cc plans_test.cc steps_test.cc LIBRARIES ${WHOLE_PIPELINE})

shardplan_test(mpirun SOURCES mpirun_test.cc LIBRARIES shardplan::kernels nlohmann_json::nlohmann_json ZLIB::ZLIB)
add_dependencies(mpirun_test shardplan)
target_compile_definitions(mpirun_test PRIVATE
  SHARDPLAN_PROGRAM="$<TARGET_FILE:shardplan>" SHARDPLAN_SOURCE="${PROJECT_SOURCE_DIR}")

if(NOT TARGET shardplan_mpi)
  return()
endif()
# Open MPI leaks, from plug-ins that it has unloaded by the time that a sanitizer could name them.
set(mpirun ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1
  -x LSAN_OPTIONS=detect_leaks=0)
list(JOIN mpirun " " mpirun_line)
target_compile_definitions(mpirun_test PRIVATE SHARDPLAN_MPIRUN="${mpirun_line}")
add_dependencies(world_test shardplan_mpi)
set_target_properties(world_test PROPERTIES BUILD_RPATH ${PROJECT_BINARY_DIR}/modules)
foreach(processes 2 3 4)
  add_test(NAME world.on_${processes}_processes COMMAND ${mpirun} -n ${processes} $<TARGET_FILE:world_test>)
  set_tests_properties(world.on_${processes}_processes PROPERTIES PROCESSORS ${processes} TIMEOUT 600)
endforeach()

add_test(NAME mpirun.across_namespaces COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/across_namespaces $<TARGET_FILE:shardplan>)
set_tests_properties(mpirun.across_namespaces PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 120
  ENVIRONMENT LSAN_OPTIONS=detect_leaks=0)
