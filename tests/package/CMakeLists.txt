# Each script here tests something that a user of the built library meets; common.sh says how it
# is called.
foreach(name abi cgo cpack headers install libclang released swap symbols)
  add_test(NAME package-${name} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh
    ${PROJECT_BINARY_DIR} ${RCGATE_CARGO_DIR} ${PROJECT_VERSION})
  set_tests_properties(package-${name} PROPERTIES TIMEOUT 600)
endforeach()
set_tests_properties(package-cpack package-install package-libclang PROPERTIES RESOURCE_LOCK cargo)
