# Archives, so that a mutant's copy of a source takes the place of the real one.
add_library(sim_client STATIC $<TARGET_OBJECTS:regroup_objects>)
target_link_libraries(sim_client PUBLIC proto)
file(GLOB sim_sources CONFIGURE_DEPENDS *.c)
list(FILTER sim_sources EXCLUDE REGEX memory_disk)
add_library(sim OBJECT ${sim_sources})
target_link_libraries(sim PUBLIC sim_client memory_disk daemon_core)

add_executable(regroup_sim)
target_link_libraries(regroup_sim PRIVATE sim)

if(REGROUP_SANITIZE)
  add_test(NAME sim_seeds COMMAND regroup_sim --seeds 1-200)
else()
  add_test(NAME sim_seeds COMMAND regroup_sim --seeds 1-1000)
endif()
# These scenarios have no mutant.
foreach(name suspended sync_committed_by_the_dead absent_nodes_accuse_nobody)
  add_test(NAME sim_scenario_${name} COMMAND regroup_sim --scenario ${name})
endforeach()
add_test(NAME sim_replay
         COMMAND ${CMAKE_COMMAND} -DSIM=$<TARGET_FILE:regroup_sim> -P ${CMAKE_CURRENT_SOURCE_DIR}/replay.cmake)

include(mutants.cmake)
