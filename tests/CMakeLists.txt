pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)

add_library(memory_disk STATIC sim/memory_disk.c)
target_link_libraries(memory_disk PUBLIC daemon_core)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE regroup_objects memory_disk PkgConfig::CHECK)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
target_sources(test_task_map PRIVATE ../client/cli/run/config/hostlist.c ../client/cli/run/config/task_map.c)
set(meeting_core errors.c output/fixed_text.c run/config/hostlist.c run/config/task_map.c run/meeting/core/gathering.c
                 run/meeting/core/lineup.c)
list(TRANSFORM meeting_core PREPEND ../client/cli/)
target_sources(test_gathering PRIVATE ${meeting_core})
target_link_libraries(test_gathering PRIVATE meeting_proto)

# An archive, so that a test takes only the parts of the command that it needs.
add_library(cli_parts STATIC $<FILTER:$<TARGET_OBJECTS:regroup_cli>,EXCLUDE,/main\\.c>)
set_target_properties(cli_parts PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(cli_parts PUBLIC proto PkgConfig::JANSSON OpenSSL::Crypto ${CMAKE_DL_LIBS})
target_link_libraries(test_restart PRIVATE cli_parts)

target_link_libraries(test_config PRIVATE daemon_io)
target_link_libraries(test_many_nodes PRIVATE daemon_io)
target_link_libraries(test_outbox PRIVATE daemon_io)
target_link_libraries(test_relay_dialler PRIVATE daemon_io)

add_subdirectory(programs)
if(REGROUP_HAVE_CUDA AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_subdirectory(hostcuda)
endif()
if(REGROUP_SIMULATOR)
  add_subdirectory(sim)
endif()

file(GLOB benchmarks CONFIGURE_DEPENDS bench/*.cmake)
foreach(benchmark ${benchmarks})
  include(${benchmark})
endforeach()

add_subdirectory(chaos)
add_subdirectory(fuzz)
