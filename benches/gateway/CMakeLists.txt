if(TARGET rcgate-copy)
  rcgate_program(bench-gateway objects.c)
  target_link_libraries(bench-gateway PRIVATE rcgate-copy-worker)
endif()
