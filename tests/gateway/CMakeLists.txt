if(NOT TARGET rcgate-gateway OR NOT TARGET rcgate-copy)
  return()
endif()

rcgate_program(gateway-range range.c)
target_link_libraries(gateway-range PRIVATE rcgate-copy-worker)

# The copier itself, with faults.c between it and its requests.
get_target_property(sources rcgate-copy SOURCES)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/c-examples/copy/)
rcgate_program(gateway-faulty-copy faults.c ${sources})
target_link_libraries(gateway-faulty-copy PRIVATE rcgate-copy-worker)
target_link_options(gateway-faulty-copy PRIVATE -Wl,--wrap=http_send)

add_library(gateway-syscalls MODULE syscalls.c)
target_compile_options(gateway-syscalls PRIVATE -Wall -Wextra -Werror -D_GNU_SOURCE -fno-sanitize=all)
set_target_properties(gateway-syscalls PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin LINK_OPTIONS "")

# Clients' ends for the token tests, which link nothing of rcgate's.
foreach(endpoint dc-target cm-listener)
  add_executable(gateway-${endpoint} tokens/${endpoint}.c)
  target_compile_options(gateway-${endpoint} PRIVATE -Wall -Wextra -Werror -D_GNU_SOURCE)
  target_link_libraries(gateway-${endpoint} PRIVATE ibverbs mlx5 rdmacm)
  set_target_properties(gateway-${endpoint} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endforeach()

set(run ${CMAKE_CURRENT_SOURCE_DIR}/run ${PROJECT_BINARY_DIR}/bin)
foreach(suite clients files headers http raw usage)
  add_test(NAME gateway-${suite} COMMAND ${run} ${suite})
endforeach()
rcgate_transfer_test(gateway-transfer ${run} transfer)
rcgate_transfer_test(gateway-tokens ${run} tokens)
