file(GLOB sources CONFIGURE_DEPENDS *.c)
rcgate_program(transfer-random ${sources})
rcgate_transfer_test(transfer-random transfer-random)
