# The examples and tests, built with SANITIZER against the libraries in LIBRARIES. scripts/sanitize
# sets both, and RUNTIME: rustc's sanitizer runtime, since clang's may be too old for them.
cmake_minimum_required(VERSION 3.20)
project(rcgate_sanitize LANGUAGES C CXX)
cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)

function(import_library target file)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${target} INTERFACE ${LIBRARIES}/${file})
endfunction()
import_library(rcgate::rcgate librcgate.so)
import_library(rcgate_versitygw_shared librcgate_versitygw.so)
add_compile_options(-g -fno-omit-frame-pointer -fsanitize=${SANITIZER})
add_link_options(-rdynamic -lm LINKER:--whole-archive,${RUNTIME},--no-whole-archive)

enable_testing()
include(../Programs.cmake)
foreach(folder c-examples tests/cpp tests/gateway tests/random tests/session tests/transfer
    tests/versitygw)
  add_subdirectory(${PROJECT_SOURCE_DIR}/${folder} ${folder})
endforeach()
file(GLOB tests ${PROJECT_SOURCE_DIR}/tests/*.c ${PROJECT_SOURCE_DIR}/tests/*.cpp)
foreach(source ${tests})
  cmake_path(GET source STEM stem)
  rcgate_program(test-${stem} ${source})
  add_test(NAME test-${stem} COMMAND test-${stem})
endforeach()
