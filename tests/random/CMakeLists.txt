file(GLOB sources CONFIGURE_DEPENDS *.c)
rcgate_program(transfer-random ${sources})
rcgate_transfer_test(transfer-random transfer-random)
add_test(NAME random-coverage COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/coverage.sh
  ${PROJECT_SOURCE_DIR}/include/rcgate.h $<TARGET_OBJECTS:transfer-random> COMMAND_EXPAND_LISTS)
