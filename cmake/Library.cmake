# Builds the crate with cargo, and makes of it the targets rcgate::rcgate and rcgate::static, the
# command, and the licence notices.

find_program(CARGO cargo HINTS $ENV{HOME}/.cargo/bin)
find_program(RUSTC rustc HINTS $ENV{HOME}/.cargo/bin)
if(NOT CARGO OR NOT RUSTC)
  message(FATAL_ERROR "rcgate needs Rust: install it with rustup, or set CARGO and RUSTC")
endif()
set(RCGATE_CARGO_DIR ${PROJECT_BINARY_DIR}/cargo CACHE PATH "Where cargo builds")
set(built ${RCGATE_CARGO_DIR}/release)
set(object ${built}/rcgate.o)
set(versitygw_object ${built}/rcgate-versitygw.o)
set(licenses_dir ${PROJECT_BINARY_DIR}/licenses)
set(rcgate_command ${PROJECT_BINARY_DIR}/bin/rcgate)
set(with_rustc ${CMAKE_COMMAND} -E env RUSTC=${RUSTC})
# Both steps select the same packages, so they agree on features and the library is compiled once.
set(cargo_build ${with_rustc} ${CARGO} build --quiet --release --locked
  --target-dir ${RCGATE_CARGO_DIR})

add_custom_target(rcgate_cargo ALL
  COMMAND ${cargo_build} --lib
  COMMAND ${with_rustc} sh ${CMAKE_CURRENT_LIST_DIR}/prelink.sh ${built}
  BYPRODUCTS ${object} ${versitygw_object}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Building the rcgate library with cargo"
  USES_TERMINAL VERBATIM)

add_custom_target(rcgate_command ALL
  COMMAND ${cargo_build} --bins
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${built}/rcgate ${rcgate_command}
  BYPRODUCTS ${rcgate_command}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Building the rcgate command with cargo"
  USES_TERMINAL VERBATIM)
add_dependencies(rcgate_command rcgate_cargo)

add_library(rcgate SHARED ${object})
add_library(rcgate_static STATIC ${object})
add_library(rcgate::rcgate ALIAS rcgate)
add_library(rcgate::static ALIAS rcgate_static)
# The ABI only grows, so the SONAME does not follow the version.
set_target_properties(rcgate PROPERTIES SOVERSION 1)
set_target_properties(rcgate_static PROPERTIES OUTPUT_NAME rcgate EXPORT_NAME static)
set(hardened_link LINKER:-z,defs,-z,relro,-z,now,--as-needed)
target_link_options(rcgate PRIVATE ${hardened_link})
foreach(library rcgate rcgate_static)
  add_dependencies(${library} rcgate_cargo)
  set_target_properties(${library} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE dl pthread)
endforeach()

set(notices ${licenses_dir}/THIRD-PARTY-NOTICES)
add_custom_command(OUTPUT ${notices}
  COMMAND ${with_rustc} CARGO=${CARGO} sh ${CMAKE_CURRENT_LIST_DIR}/notices.sh ${RCGATE_CARGO_DIR}
    ${licenses_dir}
  DEPENDS ${PROJECT_SOURCE_DIR}/Cargo.lock ${CMAKE_CURRENT_LIST_DIR}/notices.sh
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Collecting the licence notices"
  VERBATIM)
add_custom_target(rcgate_notices ALL DEPENDS ${notices})
add_dependencies(rcgate_notices rcgate_command)
