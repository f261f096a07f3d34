# The package reads the library's declarations from api.h, so that no struct is written twice. cffi knows the
# standard types, and gets empty headers in their place. NCCL's types are opaque to it.
set(empty_headers ${CMAKE_CURRENT_BINARY_DIR}/empty)
file(MAKE_DIRECTORY ${empty_headers})
foreach(name stdbool stddef stdint)
  file(TOUCH ${empty_headers}/${name}.h)
endforeach()
file(CONFIGURE OUTPUT ${empty_headers}/nccl.h CONTENT [[
typedef int ncclResult_t;
typedef struct ncclConfig ncclConfig_t;
typedef void *cudaStream_t, *cudaGraphExec_t;
]])

set(package ${PROJECT_BINARY_DIR}/python/regroup)
set(headers ${PROJECT_SOURCE_DIR}/include/regroup)
file(GLOB all_headers CONFIGURE_DEPENDS ${headers}/*.h)
list(TRANSFORM all_headers PREPEND --include= OUTPUT_VARIABLE includes)
add_custom_command(
  OUTPUT ${package}/native/api.h
  COMMAND ${CMAKE_C_COMPILER} -E -P -nostdinc -I${empty_headers} -I${PROJECT_SOURCE_DIR}/include
          "-D__attribute__(x)=" ${includes} ${headers}/regroup.h -o ${package}/native/api.h
  DEPENDS ${all_headers}
  VERBATIM)
add_custom_target(python_api ALL DEPENDS ${package}/native/api.h)

# build/python is a package of links, which can be imported without installing.
file(MAKE_DIRECTORY ${package}/native)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/regroup regroup/*.py)
foreach(entry ${entries} py.typed torch transformers accelerate lightning)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/regroup/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/native/bin SYMBOLIC)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/client ${package}/native/lib SYMBOLIC)
