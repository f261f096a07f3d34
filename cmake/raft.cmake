# The target raft: cowsql's libraft, compiled from its source tarball, and RAFT_NOTICE, its licence notice.
# The rules for who frees what differ between releases, so only the tested one will do. raft.sha256 pins it twice:
# as Debian packs it, and as its authors do. Both hold the same files.
# It is static, since NVIDIA RAPIDS has a shared library of the same name.
set(REGROUP_RAFT_TARBALL "" CACHE FILEPATH "The source tarball of libraft. If empty, apt fetches it")

set(raft_version 0.22.1)
set(raft_url https://github.com/cowsql/raft/archive/v${raft_version}.tar.gz)
set(raft_source ${PROJECT_BINARY_DIR}/raft-${raft_version})
set(RAFT_NOTICE ${raft_source}/notice)

function(regroup_refuse_raft)
  message(FATAL_ERROR ${ARGV} "\nThe build needs the source of libraft ${raft_version}. Download\n  ${raft_url}\n"
    "and set REGROUP_RAFT_TARBALL, in the environment or with -D, to the file's absolute path.")
endfunction()

# Sets tarball to the user's, or else to that of an earlier run, or else to one that apt fetches.
function(regroup_find_raft_tarball kept)
  get_filename_component(name ${kept} NAME)
  get_filename_component(folder ${kept} DIRECTORY)
  set(tarball ${kept})
  if(NOT REGROUP_RAFT_TARBALL STREQUAL "")
    set(tarball "${REGROUP_RAFT_TARBALL}")
  elseif(NOT "$ENV{REGROUP_RAFT_TARBALL}" STREQUAL "")
    set(tarball "$ENV{REGROUP_RAFT_TARBALL}")
  elseif(EXISTS ${PROJECT_SOURCE_DIR}/build/libraft/${name})
    set(tarball ${PROJECT_SOURCE_DIR}/build/libraft/${name})
  elseif(NOT EXISTS ${kept})
    execute_process(COMMAND ${PROJECT_SOURCE_DIR}/deploy/get-libraft ${folder}
      RESULT_VARIABLE failed ERROR_VARIABLE said ERROR_STRIP_TRAILING_WHITESPACE)
    if(failed)
      regroup_refuse_raft("libraft could not be fetched:\n  ${said}")
    endif()
  endif()
  get_filename_component(tarball "${tarball}" ABSOLUTE)
  set(tarball "${tarball}" PARENT_SCOPE)
endfunction()

function(regroup_unpack_raft)
  set(kept ${PROJECT_BINARY_DIR}/libraft/raft_${raft_version}.orig.tar.gz)
  regroup_find_raft_tarball(${kept})
  if(NOT EXISTS "${tarball}" OR IS_DIRECTORY "${tarball}")
    regroup_refuse_raft("There is no such file as\n  ${tarball}")
  endif()
  file(STRINGS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/raft.sha256 pinned)
  list(TRANSFORM pinned REPLACE " .*" "")
  file(SHA256 "${tarball}" hash)
  if(NOT hash IN_LIST pinned)
    list(JOIN pinned "\n  " pinned)
    regroup_refuse_raft("This is the wrong tarball:\n  ${tarball}\n"
      "Its SHA-256 is\n  ${hash}\nand not one of\n  ${pinned}")
  endif()
  # The build may run CMake again, from a shell that lacks the variable.
  if(NOT EXISTS ${kept})
    configure_file("${tarball}" ${kept} COPYONLY)
  endif()

  # The files keep the tarball's times, so that this causes no new compilation.
  file(ARCHIVE_EXTRACT INPUT "${tarball}" DESTINATION ${PROJECT_BINARY_DIR}
    PATTERNS raft-${raft_version}/src raft-${raft_version}/include raft-${raft_version}/LICENSE)
  set(enable_v0 yes) # its default, on which the layout of its structs depends
  configure_file(${raft_source}/include/raft.h.in ${raft_source}/include/raft.h @ONLY)
  file(READ ${raft_source}/LICENSE licence)
  file(WRITE ${RAFT_NOTICE}
    "regroupd contains libraft ${raft_version}, unchanged and linked statically. Its source is\n"
    "${raft_url}\nIts licence follows, and builds on the GNU GPL, version 3. That is common-licenses/GPL-3,\n"
    "beside this file or in Debian's /usr/share, and https://www.gnu.org/licenses/gpl-3.0.txt\n\n${licence}")
endfunction()

function(regroup_add_raft)
  # All but the I/O, which regroup does itself, and the fixture for tests.
  file(GLOB sources RELATIVE ${raft_source}/src ${raft_source}/src/*.c)
  list(FILTER sources EXCLUDE REGEX "^(uv|syscall|compress|fixture)")
  list(TRANSFORM sources PREPEND ${raft_source}/src/)
  add_library(raft STATIC ${sources})
  target_include_directories(raft SYSTEM INTERFACE ${raft_source}/include)
  # These replace the project's options. They are those of its own release build, which has no assertions.
  set_property(TARGET raft PROPERTY COMPILE_OPTIONS
    -DNDEBUG -fstack-protector-strong -fstack-clash-protection -fno-omit-frame-pointer -fno-sanitize=all)
endfunction()

regroup_unpack_raft()
regroup_add_raft()
