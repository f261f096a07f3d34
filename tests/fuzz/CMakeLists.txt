option(REGROUP_FUZZ "Link the fuzz targets to libFuzzer, as tests/fuzz/run does" OFF)

add_library(fuzz_rig STATIC engine/echo.c engine/script.c engine/target.c rig/application.c rig/client.c
                            rig/daemon.c rig/link.c rig/pipe.c rig/rig.c rig/stored.c rig/stories.c)
target_link_libraries(fuzz_rig PUBLIC memory_disk)

# Both drivers are compiled in every build, so that neither rots.
add_library(fuzz_libfuzzer OBJECT engine/libfuzzer.c engine/mutate_message.c engine/mutate_script.c)
add_library(fuzz_replay OBJECT engine/replay.c)
target_link_libraries(fuzz_libfuzzer PUBLIC proto)
target_link_libraries(fuzz_replay PUBLIC proto)

file(GLOB targets CONFIGURE_DEPENDS targets/*.c)
foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE regroup_objects fuzz_rig)
  if(REGROUP_FUZZ)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_libfuzzer -fsanitize=fuzzer)
  else()
    target_link_libraries(fuzz_${name} PRIVATE fuzz_replay)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${CMAKE_CURRENT_SOURCE_DIR}/regressions/${name})
  endif()
endforeach()
target_link_libraries(fuzz_config PRIVATE daemon_io)
target_sources(fuzz_hostlist PRIVATE ${PROJECT_SOURCE_DIR}/client/cli/run/config/hostlist.c)
set(output_sources errors.c output/fixed_text.c run/output/drafts.c run/output/terminal.c run/output/tokens.c
                   run/output/write_queue.c)
list(TRANSFORM output_sources PREPEND ${PROJECT_SOURCE_DIR}/client/cli/)
target_sources(fuzz_output PRIVATE ${output_sources})
target_link_options(fuzz_tcp PRIVATE LINKER:--wrap=regroup_operation_check,--wrap=regroup_operation_fd
                    LINKER:--wrap=regroup_operation_mismatch,--wrap=regroup_operation_poll_ms)

# Only the product's edges guide the search.
if(REGROUP_FUZZ)
  set_property(TARGET fuzz_rig fuzz_libfuzzer APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
  set_source_files_properties(${targets} PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
endif()
