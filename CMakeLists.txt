cmake_minimum_required(VERSION 3.21)

file(STRINGS Cargo.toml version_line REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(rcgate VERSION ${version} LANGUAGES C CXX
  DESCRIPTION "The RDMA data plane for object-storage gateways")

include(cmake/Library.cmake)
include(cmake/Install.cmake)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  add_subdirectory(versitygw versitygw-objects)
endif()
if(rcgate_IS_TOP_LEVEL)
  include(cmake/Packages.cmake)
endif()

option(RCGATE_PROGRAMS "Build the examples, tests and benchmarks" ${rcgate_IS_TOP_LEVEL})
if(RCGATE_PROGRAMS)
  enable_testing()
  include(cmake/Programs.cmake)
  add_subdirectory(c-examples)
  add_subdirectory(tests)
  add_subdirectory(benches)
endif()
