# How the examples, tests and benchmarks are built.

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
find_package(Threads REQUIRED)

# rcgate_program(NAME SOURCE...)
function(rcgate_program name)
  add_executable(${name} ${ARGN})
  target_compile_options(${name} PRIVATE -O2 -Wall -Wextra -Werror)
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE)
  target_link_libraries(${name} PRIVATE rcgate::rcgate Threads::Threads)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

# Makes a program named PREFIX-STEM of each C or C++ file in this folder, and adds each subfolder
# that has a build of its own. Leaves the programs' names in `programs`.
macro(rcgate_folder prefix)
  file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
  set(programs)
  foreach(source ${sources})
    get_filename_component(stem ${source} NAME_WE)
    rcgate_program(${prefix}-${stem} ${source})
    list(APPEND programs ${prefix}-${stem})
  endforeach()
  file(GLOB builds CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(build ${builds})
    get_filename_component(folder ${build} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endmacro()

# rcgate_transfer_test(NAME COMMAND...)
# The command takes its devices from TEST_SERVER_DEVICE and TEST_CLIENT_DEVICE, "soft" by default.
# The label makes scripts/test run it again on the simulated ConnectX and on Soft-RoCE.
function(rcgate_transfer_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS transfer TIMEOUT 300)
endfunction()
