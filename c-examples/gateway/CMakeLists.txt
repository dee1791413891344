find_package(Boost 1.81 CONFIG QUIET)
find_package(OpenSSL 3 QUIET COMPONENTS Crypto)
find_package(ZLIB QUIET)
if(NOT Boost_FOUND OR NOT OpenSSL_FOUND OR NOT ZLIB_FOUND)
  message(WARNING "Skipping rcgate-gateway, which needs Boost 1.81 or later, OpenSSL 3 and zlib")
  return()
endif()

# Asio and Beast are slow to compile, so the files that use them are one unit, and the rest another.
set(network connection.cpp disk.cpp http.cpp main.cpp plain.cpp rdma.cpp tokens.cpp windows.cpp)
set(s3 buckets.cpp checksums.cpp conditions.cpp digest.cpp file.cpp message.cpp multipart.cpp
  objects.cpp payload.cpp sigv4.cpp sockets.cpp store.cpp text.cpp)
rcgate_program(rcgate-gateway ${network} ${s3})
set_source_files_properties(${network} PROPERTIES UNITY_GROUP network)
set_source_files_properties(${s3} PROPERTIES UNITY_GROUP s3)
set_target_properties(rcgate-gateway PROPERTIES
  CXX_STANDARD 20 CXX_SCAN_FOR_MODULES OFF UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_link_libraries(rcgate-gateway PRIVATE Boost::headers OpenSSL::Crypto ZLIB::ZLIB)
# GCC takes the files of a unity build for headers, in which local types would be a fault.
target_compile_options(rcgate-gateway PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
