# What the wheel holds in regroup/native, which is its install prefix: the component wheel, which pyproject.toml
# builds and installs.
if(NOT SKBUILD)
  return()
endif()
set(in_wheel COMPONENT wheel EXCLUDE_FROM_ALL)

add_custom_target(wheel_contents)
add_dependencies(wheel_contents regroup regroup_cli regroupd python_api)

# Only the library enters the user's process. With protobuf-c hidden inside it, it needs nothing but glibc and
# no RPATH, which would also serve whatever it loads. So no bundled library can take the place of the user's.
# The licence notices of protobuf-c and of the bundled libraries come from dpkg.
find_program(DPKG_QUERY dpkg-query)
find_file(PROTOBUF_C_ARCHIVE libprotobuf-c.a HINTS ${PROTOBUF_C_LIBDIR} NO_DEFAULT_PATH)
if(PROTOBUF_C_ARCHIVE AND DPKG_QUERY)
  target_link_options(regroup PRIVATE
    LINKER:--whole-archive,${PROTOBUF_C_ARCHIVE},--no-whole-archive,--exclude-libs=libprotobuf-c.a,--as-needed)
  set_property(TARGET regroup PROPERTY INSTALL_RPATH "")
endif()
# So that 'regroup doctor' examines this library, and not one that the machine has.
set_property(TARGET regroup_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})

# A wheel holds no symbolic links, so the library is a file under each name: doctor's and the package's.
set_property(TARGET regroup PROPERTY VERSION)
set(installed_library \${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_LIBDIR}/libregroup.so)
install(TARGETS regroup regroup_cli regroupd RUNTIME ${in_wheel} LIBRARY ${in_wheel} NAMELINK_SKIP)
install(CODE "configure_file(\"${installed_library}.0\" \"${installed_library}\" COPYONLY)" ${in_wheel})
install(FILES ${PROJECT_BINARY_DIR}/python/regroup/native/api.h DESTINATION . ${in_wheel})
install(PROGRAMS deploy/slurm/regroup.sbatch DESTINATION ${CMAKE_INSTALL_DATADIR}/regroup/slurm ${in_wheel})
install(FILES ${RAFT_NOTICE} DESTINATION ${licences_dir} RENAME libraft ${in_wheel})

if(DPKG_QUERY)
  install(CODE [[
    execute_process(COMMAND "${CMAKE_COMMAND}" --install "${CMAKE_CURRENT_LIST_DIR}" --component bundled
      --prefix "${CMAKE_INSTALL_PREFIX}" COMMAND_ERROR_IS_FATAL ANY)
    ]] ${in_wheel})
else()
  message(WARNING "This wheel uses the machine's libraries: bundling them takes their licence notices from dpkg.")
endif()
