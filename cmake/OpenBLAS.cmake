# Sets OPENBLAS_LIBRARY to a build of OpenBLAS that suits src/kernels/matrix_product.cc, or stops.
# The archive is linked, since on Debian the loader may pick any of three builds.
find_library(OPENBLAS_LIBRARY libopenblas.a HINTS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/openblas-openmp REQUIRED)
find_path(OPENBLAS_INCLUDE_DIR openblas_config.h PATH_SUFFIXES openblas REQUIRED)

# A cross build cannot run the check. It may set OPENBLAS_SUITS to the library's path.
if(NOT OPENBLAS_SUITS STREQUAL OPENBLAS_LIBRARY)
  try_run(unsuitable compiled SOURCES ${CMAKE_CURRENT_LIST_DIR}/check_openblas.cc NO_CACHE
    CMAKE_FLAGS -DINCLUDE_DIRECTORIES=${OPENBLAS_INCLUDE_DIR}
    LINK_LIBRARIES ${OPENBLAS_LIBRARY} gomp Threads::Threads LINK_OPTIONS -Wl,--wrap=mmap
    COMPILE_OUTPUT_VARIABLE reason RUN_OUTPUT_VARIABLE verdict)
  if(compiled)
    set(reason ${verdict})
  endif()
  if(NOT compiled OR NOT unsuitable EQUAL 0)
    set(refused ${OPENBLAS_LIBRARY})
    # So that the next run looks again.
    unset(OPENBLAS_LIBRARY CACHE)
    message(FATAL_ERROR "Cannot use ${refused}: ${reason}\n"
      "Install Debian's libopenblas-openmp-dev or conda-forge's openblas=*=openmp*, or set OPENBLAS_LIBRARY.")
  endif()
  set(OPENBLAS_SUITS ${OPENBLAS_LIBRARY} CACHE INTERNAL "The library that passed the check")
endif()
