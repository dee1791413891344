find_package(CURL 7.87 QUIET)
if(NOT CURL_FOUND)
  message(WARNING "Skipping rcgate-copy, which needs libcurl 7.87 or later")
  return()
endif()

# One piece at a time, which the gateway's tests and benchmark use too.
add_library(rcgate-copy-worker INTERFACE)
target_sources(rcgate-copy-worker INTERFACE http.c rdma.c token.c url.c worker.c)
target_include_directories(rcgate-copy-worker INTERFACE .)
target_link_libraries(rcgate-copy-worker INTERFACE CURL::libcurl)

rcgate_program(rcgate-copy main.c job.c upload.c download.c draft.c)
target_link_libraries(rcgate-copy PRIVATE rcgate-copy-worker)
