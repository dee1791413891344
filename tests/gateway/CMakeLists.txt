if(NOT TARGET rcgate-gateway OR NOT TARGET rcgate-copy)
  return()
endif()

rcgate_program(gateway-range range.c)
target_link_libraries(gateway-range PRIVATE rcgate-lane)

# The copier itself, with faults.c between it and its requests.
get_target_property(sources rcgate-copy SOURCES)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/c-examples/copy/)
rcgate_program(gateway-faulty-copy faults.c ${sources})
target_link_libraries(gateway-faulty-copy PRIVATE rcgate-lane)
target_link_options(gateway-faulty-copy PRIVATE -Wl,--wrap=http_send)

set(run ${CMAKE_CURRENT_SOURCE_DIR}/run ${PROJECT_BINARY_DIR}/bin)
add_test(NAME gateway-http COMMAND ${run} http)
add_test(NAME gateway-usage COMMAND ${run} usage)
rcgate_transfer_test(gateway-transfer ${run} transfer)
