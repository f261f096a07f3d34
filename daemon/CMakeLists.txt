file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS core/*.c consensus/*.c)
add_library(daemon_core STATIC ${core_sources})
target_link_libraries(daemon_core PUBLIC proto raft)

# A library, so that the tests can link variants of the daemon.
file(GLOB_RECURSE io_sources CONFIGURE_DEPENDS config/*.c io/*.c)
add_library(daemon_io STATIC ${io_sources})
target_link_libraries(daemon_io PUBLIC daemon_core proto_tls PkgConfig::UV Threads::Threads ${CMAKE_DL_LIBS})

pkg_check_modules(INIH REQUIRED IMPORTED_TARGET GLOBAL inih)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd>=0.9.71)
target_link_libraries(daemon_io PRIVATE PkgConfig::INIH PkgConfig::MICROHTTPD)
target_link_libraries(daemon_io PRIVATE rt) # for timer_create before glibc 2.34

add_executable(regroupd main.c)
target_link_libraries(regroupd PRIVATE daemon_io)
install(TARGETS regroupd)

pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)
target_link_libraries(daemon_io PUBLIC PkgConfig::SYSTEMD)
install(FILES ../deploy/monitoring/alerts.yml ../deploy/monitoring/dashboard.json
        DESTINATION ${CMAKE_INSTALL_DATADIR}/regroup/monitoring)
