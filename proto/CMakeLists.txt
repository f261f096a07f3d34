find_program(PROTOC_C protoc-c REQUIRED)

set(generated_dir ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_dir})
set(schemas view.proto client.proto peer.proto log.proto store.proto)
list(TRANSFORM schemas REPLACE "(.*)\\.proto" "${generated_dir}/\\1.pb-c.c" OUTPUT_VARIABLE generated)
list(TRANSFORM schemas REPLACE "(.*)\\.proto" "${generated_dir}/\\1.pb-c.h" OUTPUT_VARIABLE generated_headers)
add_custom_command(
  OUTPUT ${generated} ${generated_headers}
  COMMAND ${PROTOC_C} --c_out=${generated_dir} ${schemas}
  DEPENDS ${schemas}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

add_library(proto STATIC buddies.c calls.c channel.c difference.c frame.c futex_event.c key_file.c lost_time.c
            message.c page.c labels.c rules.c text.c validation.c view.c ${generated})
set_target_properties(proto PROPERTIES C_VISIBILITY_PRESET hidden)
target_include_directories(proto PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(proto SYSTEM PUBLIC ${generated_dir})
target_link_libraries(proto PUBLIC PkgConfig::PROTOBUF_C)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(page.c PROPERTIES COMPILE_OPTIONS -mcx16)
endif()

# Apart from the rest, since libregroup must not bring OpenSSL into a member's process.
add_library(proto_tls STATIC tls.c)
target_link_libraries(proto_tls PUBLIC proto OpenSSL::SSL)
