# A user's project, which takes rcgate by the route named in ROUTE.
cmake_minimum_required(VERSION 3.21)
project(consumer C CXX)

if(ROUTE STREQUAL "find_package")
  find_package(rcgate ${VERSION} REQUIRED)
elseif(ROUTE STREQUAL "add_subdirectory")
  add_subdirectory(${RCGATE} rcgate)
else()
  include(FetchContent)
  FetchContent_Declare(rcgate GIT_REPOSITORY ${RCGATE} GIT_TAG main
    # Only for the test's speed: with old dates, cargo reuses what it built from the same files.
    PATCH_COMMAND find . -type f -exec touch -d 2000-01-01 {} +)
  FetchContent_MakeAvailable(rcgate)
endif()

set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra -Werror)
foreach(language c cpp)
  add_executable(${language}-shared move.${language})
  target_link_libraries(${language}-shared PRIVATE rcgate::rcgate)
  add_executable(${language}-static move.${language})
  target_link_libraries(${language}-static PRIVATE rcgate::static)
endforeach()
