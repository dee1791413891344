find_package(CURL 7.87 QUIET)
if(NOT CURL_FOUND)
  message(WARNING "Skipping rcgate-copy, which needs libcurl 7.87 or later")
  return()
endif()

# One piece at a time, which the gateway's tests and benchmark use too.
add_library(rcgate-lane INTERFACE)
target_sources(rcgate-lane INTERFACE http.c lane.c rdma.c url.c)
target_include_directories(rcgate-lane INTERFACE .)
target_link_libraries(rcgate-lane INTERFACE CURL::libcurl)

rcgate_program(rcgate-copy main.c job.c upload.c download.c)
target_link_libraries(rcgate-copy PRIVATE rcgate-lane)
