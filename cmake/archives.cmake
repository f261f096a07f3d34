# The .deb and the relocatable tarball, which cpack makes. Each is the plain install and one more component:
#   debian    the systemd units and the settings file
#   bundled   the shared libraries other than glibc's, in lib/regroup, and their licences
set(bundled_dir ${CMAKE_INSTALL_LIBDIR}/regroup)
set(licences_dir ${CMAKE_INSTALL_DOCDIR}/licences)

# An RPATH, unlike a RUNPATH, also serves the bundled libraries' own needs, so they can be copied unchanged.
# They have a folder of their own so that a program which links libregroup does not get their OpenSSL.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET regroupd regroup_cli PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib}/regroup)
set_property(TARGET regroup PROPERTY INSTALL_RPATH $ORIGIN/regroup)
set_property(TARGET regroupd regroup_cli regroup APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
# Otherwise the build pads the path with empty entries, which mean the current folder.
set_property(TARGET regroupd regroup_cli regroup PROPERTY BUILD_WITH_INSTALL_RPATH ON)

install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC FILES_MATCHING PATTERN *.md PATTERN *.svg PATTERN man EXCLUDE)

# libraft is linked into regroupd, so no install may go without its notice.
install(FILES ${RAFT_NOTICE} DESTINATION ${licences_dir} RENAME libraft)

install(DIRECTORY deploy/systemd/ DESTINATION lib/systemd/system COMPONENT debian EXCLUDE_FROM_ALL)
install(CODE [[
  if(NOT DEFINED ENV{DESTDIR})
    message(FATAL_ERROR "The debian component needs DESTDIR: it would overwrite this machine's settings.")
  endif()
  file(MAKE_DIRECTORY $ENV{DESTDIR}/etc/regroup)
  execute_process(COMMAND "$<TARGET_FILE:regroupd>" --print-config
    OUTPUT_FILE $ENV{DESTDIR}/etc/regroup/regroupd.conf COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB pages $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/share/man/man?/regroup*.[18])
  foreach(page ${pages})
    execute_process(COMMAND gzip -9nf ${page} COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
  ]] COMPONENT debian EXCLUDE_FROM_ALL)

install(CODE "
  execute_process(COMMAND \"${PROJECT_SOURCE_DIR}/deploy/bundle-libraries\"
    \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${bundled_dir}\" \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${licences_dir}\"
    \"$<TARGET_FILE:regroupd>\" \"$<TARGET_FILE:regroup_cli>\" \"$<TARGET_FILE:regroup>\" COMMAND_ERROR_IS_FATAL ANY)
  " COMPONENT bundled EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/archive_contents.cmake)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME regroup-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "regroup maintainers" CACHE STRING "The Maintainer of the .deb")
set(CPACK_PACKAGE_VENDOR regroup)
set(CPACK_PACKAGE_DESCRIPTION "A daemon on each node notices a failure, the daemons agree on who is left, and
the library hands each survivor a working communicator in the same process.
This package holds the daemon, the command line, the library and its headers.")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY >=)
set(CPACK_DEBIAN_PACKAGE_DEPENDS adduser)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libprotobuf-c-dev) # for linking libregroup.a
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles triggers postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/deploy/debian/)
include(CPack)
