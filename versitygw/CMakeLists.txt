# Makes build/versitygw: the archives that versitygw's link lines name, the script that puts them
# in a checkout, and one shared library with all three ABIs, for checks that load one.

enable_language(ASM)
set(folder ${PROJECT_BINARY_DIR}/versitygw)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${folder})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${folder})
set_source_files_properties(${versitygw_object} PROPERTIES GENERATED TRUE)

set(modules rcserver cuobjwrapper rdialwrapper)
set(prefixes rc_ cuobj_server_ rdial_)
foreach(module prefix IN ZIP_LISTS modules prefixes)
  add_custom_command(OUTPUT ${module}.S
    COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/entries.sh ${versitygw_object} ${prefix} ${module}
      ${PROJECT_VERSION} > ${module}.S
    DEPENDS entries.sh ${versitygw_object} rcgate_cargo
    VERBATIM)
  add_library(rcgate_${module}_entries OBJECT ${module}.S)
  add_library(rcgate_${module} STATIC $<TARGET_OBJECTS:rcgate_${module}_entries> ${versitygw_object})
  set_target_properties(rcgate_${module} PROPERTIES OUTPUT_NAME ${module} LINKER_LANGUAGE C)
  list(APPEND archives rcgate_${module})
  list(APPEND entries $<TARGET_OBJECTS:rcgate_${module}_entries>)
endforeach()

add_library(rcgate_versitygw_shared SHARED ${entries} ${versitygw_object})
set_target_properties(rcgate_versitygw_shared PROPERTIES OUTPUT_NAME rcgate-versitygw LINKER_LANGUAGE C)
target_link_options(rcgate_versitygw_shared PRIVATE ${hardened_link})
target_link_libraries(rcgate_versitygw_shared PRIVATE dl pthread)
target_include_directories(rcgate_versitygw_shared INTERFACE ${PROJECT_SOURCE_DIR}/include)

# It stands in for NVIDIA's library, which the link line names.
file(WRITE ${folder}/libcuobjserver.a "!<arch>\n")
configure_file(${PROJECT_SOURCE_DIR}/include/rcgate.h ${folder}/rc_server_abi.h COPYONLY)
configure_file(swap ${folder}/swap COPYONLY)
configure_file(swap.mk ${folder}/swap.mk COPYONLY)

add_custom_target(rcgate_versitygw ALL
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${licenses_dir} ${folder}/licenses
  VERBATIM)
add_dependencies(rcgate_versitygw ${archives} rcgate_versitygw_shared rcgate_notices)

set(destination ${CMAKE_INSTALL_LIBDIR}/rcgate/versitygw)
install(TARGETS ${archives} ARCHIVE DESTINATION ${destination})
install(FILES ${folder}/libcuobjserver.a ${folder}/rc_server_abi.h swap.mk DESTINATION ${destination})
install(PROGRAMS swap DESTINATION ${destination})
install(DIRECTORY ${licenses_dir} DESTINATION ${destination})
