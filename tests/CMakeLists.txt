# Each C or C++ file here is a test that needs no device. Those that move bytes are in transfer/.
rcgate_folder(test)
foreach(program ${programs})
  add_test(NAME ${program} COMMAND ${program})
endforeach()

add_test(NAME docs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/docs.sh)
