find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
# pip puts nanobind in another folder for each build. In a copy, ccache sees the same paths.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import nanobind; print(nanobind.__path__[0], end='')"
  OUTPUT_VARIABLE nanobind_folder COMMAND_ERROR_IS_FATAL ANY)
file(COPY ${nanobind_folder}/ DESTINATION ${CMAKE_CURRENT_BINARY_DIR}/nanobind-copy)
find_package(nanobind CONFIG REQUIRED PATHS ${CMAKE_CURRENT_BINARY_DIR}/nanobind-copy/cmake NO_DEFAULT_PATH)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS
  bindings/json_objects.cc bindings/layouts.cc bindings/long_call.cc bindings/module.cc bindings/plans.cc)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(_core PRIVATE SHARDPLAN_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE shardplan::checkpoint shardplan::cli shardplan::export fmt::fmt
  nlohmann_json::nlohmann_json ZLIB::ZLIB)
shardplan_compile_options(_core)
# The frameworks in the same process have a BLAS and a Protobuf of their own.
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/bindings/symbols.map)

# The package can be imported from this folder of the build.
set(package ${CMAKE_CURRENT_BINARY_DIR}/shardplan)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/shardplan shardplan/*.py* shardplan/py.typed)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/shardplan/${module} ${package}/${module} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS _core DESTINATION shardplan COMPONENT python)
  install(TARGETS shardplan DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  if(TARGET shardplan_mpi)
    install(TARGETS shardplan_mpi DESTINATION shardplan COMPONENT python)
  endif()
  # From bin/ to the package and the libraries that a wheel brings: in an environment, on Debian, and with --target.
  set(lib lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
  set(sites ${lib}/site-packages ${lib}/dist-packages .)
  list(TRANSFORM sites REPLACE ".+" "$ORIGIN/../\\0/shardplan.libs;$ORIGIN/../\\0/shardplan")
  set_target_properties(shardplan PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${sites}")
endif()
