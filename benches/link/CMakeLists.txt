rcgate_program(bench-link main.c peer.c)
