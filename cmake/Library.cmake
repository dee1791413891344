# Builds the crate with cargo, as the target rcgate::rcgate.

find_program(CARGO cargo HINTS $ENV{HOME}/.cargo/bin REQUIRED)
set(RCGATE_CARGO_DIR ${PROJECT_BINARY_DIR}/cargo CACHE PATH "Where cargo builds")
set(built ${RCGATE_CARGO_DIR}/release)

add_custom_target(rcgate_cargo ALL
  COMMAND ${CARGO} build --quiet --release --locked --target-dir ${RCGATE_CARGO_DIR}
  BYPRODUCTS ${built}/librcgate.so ${built}/librcgate.a
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  USES_TERMINAL)

add_library(rcgate INTERFACE)
add_library(rcgate::rcgate ALIAS rcgate)
add_dependencies(rcgate rcgate_cargo)
target_include_directories(rcgate INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(rcgate INTERFACE ${built}/librcgate.so)
