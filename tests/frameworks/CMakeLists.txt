# The program against other people's implementations.
find_program(PYTHON_WITH_TORCH python3 HINTS /usr/bin)
add_test(NAME frameworks.autograd
  COMMAND ${PYTHON_WITH_TORCH} ${CMAKE_CURRENT_SOURCE_DIR}/autograd_test.py $<TARGET_FILE:shardplan>)
