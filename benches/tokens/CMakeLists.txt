file(GLOB sources CONFIGURE_DEPENDS *.c)
rcgate_program(bench-tokens ${sources})
target_link_libraries(bench-tokens PRIVATE ibverbs mlx5 rdmacm)
