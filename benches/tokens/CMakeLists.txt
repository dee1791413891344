set(shared ends.c bare_dc.c dial_each.c)
rcgate_program(bench-tokens main.c streaming.c verb_count.c ${shared})
target_link_libraries(bench-tokens PRIVATE ibverbs mlx5 rdmacm)
if(TARGET rcgate_versitygw)
  rcgate_program(bench-versitygw versitygw.c ${shared})
  set_target_properties(bench-versitygw PROPERTIES
    LINK_LIBRARIES "rcgate_versitygw_shared;Threads::Threads;ibverbs;mlx5;rdmacm")
endif()
