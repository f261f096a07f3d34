add_library(scale_wire STATIC ${CMAKE_CURRENT_LIST_DIR}/scale/wire.c)
target_link_libraries(scale_wire PUBLIC daemon_io)
add_executable(scale_nodes ${CMAKE_CURRENT_LIST_DIR}/scale/driver.c ${CMAKE_CURRENT_LIST_DIR}/scale/fleet.c
               ${CMAKE_CURRENT_LIST_DIR}/scale/relaying.c)
add_executable(scale_bare ${CMAKE_CURRENT_LIST_DIR}/scale/bare.c)
target_link_libraries(scale_nodes PRIVATE scale_wire)
target_link_libraries(scale_bare PRIVATE scale_wire)
