shardplan_layer(executor
  SOURCES audit.cc check_redistribution.cc devices.cc difference.cc machine_memory.cc mailbox.cc microbatches.cc
          regions.cc room.cc rounds.cc runner.cc shards.cc shared_memory.cc sources.cc supply.cc total.cc
          training.cc transport.cc verify.cc world.cc
  USES program
  PRIVATE glog::glog ZLIB::ZLIB ${CMAKE_DL_LIBS})
# CHECK embeds its file's name. With the folder in it, each copy of the sources would miss in ccache.
target_compile_options(shardplan_executor PRIVATE -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)

# Loaded only under mpirun, so nothing else links MPI.
if(SHARDPLAN_MPI AND MPI_FOUND)
  add_library(shardplan_mpi MODULE
    mpi/alarm.cc mpi/mpi_transport.cc mpi/mpi_world.cc mpi/parts.cc regions.cc transport.cc)
  target_include_directories(shardplan_mpi PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(shardplan_mpi PRIVATE shardplan::redistribute fmt::fmt MPI::MPI_CXX Threads::Threads
                                              ${CMAKE_DL_LIBS})
  set_target_properties(shardplan_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/modules)
  shardplan_compile_options(shardplan_mpi)
  install(TARGETS shardplan_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR}/shardplan)
  set_property(SOURCE world.cc PROPERTY COMPILE_DEFINITIONS SHARDPLAN_MPI_MODULE="libshardplan_mpi.so")
endif()
