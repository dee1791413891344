# The examples and tests, built with SANITIZER against LIBRARY. scripts/sanitize sets both, and
# RUNTIME: rustc's sanitizer runtime, since clang's may be older than the library needs.
cmake_minimum_required(VERSION 3.20)
project(rcgate_sanitize LANGUAGES C CXX)
cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)

add_library(rcgate::rcgate INTERFACE IMPORTED)
target_include_directories(rcgate::rcgate INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(rcgate::rcgate INTERFACE ${LIBRARY})
add_compile_options(-g -fno-omit-frame-pointer -fsanitize=${SANITIZER})
add_link_options(-rdynamic -lm LINKER:--whole-archive,${RUNTIME},--no-whole-archive)

enable_testing()
include(../Programs.cmake)
foreach(folder c-examples tests/cpp tests/gateway tests/random tests/session tests/transfer)
  add_subdirectory(${PROJECT_SOURCE_DIR}/${folder} ${folder})
endforeach()
file(GLOB tests ${PROJECT_SOURCE_DIR}/tests/*.c ${PROJECT_SOURCE_DIR}/tests/*.cpp)
foreach(source ${tests})
  cmake_path(GET source STEM stem)
  rcgate_program(test-${stem} ${source})
  add_test(NAME test-${stem} COMMAND test-${stem})
endforeach()
