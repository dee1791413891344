# Each C or C++ file here is a test that needs no device. Those that move bytes are in transfer/.
rcgate_folder(test)
foreach(program ${programs})
  add_test(NAME ${program} COMMAND ${program})
endforeach()

add_test(NAME docs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/docs.sh)
add_test(NAME docs-shell COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/docs-shell.sh)
# It runs scripts/build.
set_tests_properties(docs-shell PROPERTIES RUN_SERIAL TRUE TIMEOUT 600)
