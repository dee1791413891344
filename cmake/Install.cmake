# What `cmake --install` lays down. No file names the prefix, so it can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS rcgate rcgate_static EXPORT rcgate
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/rcgate.h include/rcgate.hpp TYPE INCLUDE)
install(DIRECTORY include/rcgate TYPE INCLUDE)
install(DIRECTORY ${licenses_dir}/ TYPE DOC)
install(PROGRAMS ${rcgate_command} TYPE BIN)

# The manual, with the headers and examples that it links to, in the checkout's layout. A project
# that includes rcgate may share one documentation folder with it, and has a README of its own.
if(rcgate_IS_TOP_LEVEL)
  install(FILES README.md CHANGELOG.md TYPE DOC)
  install(DIRECTORY docs include c-examples TYPE DOC PATTERN CMakeLists.txt EXCLUDE)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rcgate)
set(version_file ${PROJECT_BINARY_DIR}/rcgate-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY AnyNewerVersion)
install(EXPORT rcgate NAMESPACE rcgate:: FILE rcgate-config.cmake DESTINATION ${package_dir})
install(FILES ${version_file} DESTINATION ${package_dir})

function(rcgate_pkg_config name libs)
  file(RELATIVE_PATH includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/rcgate.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
rcgate_pkg_config(rcgate "-lrcgate")
# With both libraries in one folder, -lrcgate takes the shared one even after `pkg-config --static`.
rcgate_pkg_config(rcgate-static "-l:librcgate.a -ldl -lpthread")
