rcgate_program(bench-table main.cpp baseline.cpp)
