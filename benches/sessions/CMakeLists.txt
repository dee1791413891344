rcgate_program(bench-sessions-crowd crowd.c)

rcgate_program(bench-sessions-speed speed.c verbs.c baseline.c)
target_link_libraries(bench-sessions-speed PRIVATE ibverbs)
