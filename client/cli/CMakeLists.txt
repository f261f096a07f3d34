set(generated ${CMAKE_BINARY_DIR}/generated/meeting.pb-c)
add_custom_command(
  OUTPUT ${generated}.c ${generated}.h
  COMMAND ${PROTOC_C} --c_out=${CMAKE_BINARY_DIR}/generated meeting.proto
  DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/run/meeting/meeting.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/run/meeting)
add_library(meeting_proto STATIC ${generated}.c)
target_link_libraries(meeting_proto PUBLIC proto)

set(report_page ${CMAKE_BINARY_DIR}/generated/report_page.c)
set(report_page_files page.html page.css page.js)
list(TRANSFORM report_page_files PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/commands/report/page/)
add_custom_command(
  OUTPUT ${report_page}
  COMMAND ${CMAKE_COMMAND} -D OUTPUT=${report_page} -D "INPUTS=${report_page_files}"
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${report_page_files} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  VERBATIM)

# Inside the program, it is there for any Python, and is always of the same version.
set(fork_server ${CMAKE_BINARY_DIR}/generated/fork_server)
file(GLOB_RECURSE fork_server_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/run/fork_server
     run/fork_server/*.py)
list(TRANSFORM fork_server_files PREPEND run/fork_server/ OUTPUT_VARIABLE fork_server_sources)
add_custom_command(
  OUTPUT ${fork_server}.c
  COMMAND ${CMAKE_COMMAND} -E tar cf ${fork_server}.zip --format=zip --mtime=2000-01-01 ${fork_server_files}
  COMMAND ${CMAKE_COMMAND} -D OUTPUT=${fork_server}.c -D INPUTS=${fork_server}.zip
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${fork_server_sources} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/run/fork_server
  VERBATIM)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.c)
add_executable(regroup_cli ${cli_sources})
target_sources(regroup_cli PRIVATE ${report_page} ${fork_server}.c)
set_target_properties(regroup_cli PROPERTIES OUTPUT_NAME regroup)
target_link_libraries(regroup_cli PRIVATE meeting_proto proto_tls PkgConfig::JANSSON ${CMAKE_DL_LIBS})
file(RELATIVE_PATH library_folder ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(regroup_cli PRIVATE LIBRARY_FOLDER="${library_folder}")

install(TARGETS regroup_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
install(PROGRAMS ${PROJECT_SOURCE_DIR}/deploy/slurm/regroup.sbatch DESTINATION ${CMAKE_INSTALL_DATADIR}/regroup/slurm)
add_subdirectory(${PROJECT_SOURCE_DIR}/docs/man ${PROJECT_BINARY_DIR}/man)
add_subdirectory(${PROJECT_SOURCE_DIR}/deploy/completion ${PROJECT_BINARY_DIR}/completion)
