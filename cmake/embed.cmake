# cmake -D OUTPUT=FILE.c -D "INPUTS=A;B" -P embed.cmake
# Writes C that holds each input as a string, named after its file: page.html becomes page_html,
# and page_html_size counts its bytes.
set(source "")
foreach(input IN LISTS INPUTS)
  get_filename_component(name "${input}" NAME)
  string(MAKE_C_IDENTIFIER "${name}" name)
  file(READ "${input}" bytes HEX)
  string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${bytes}")
  string(APPEND source "const char ${name}[] = {${bytes}0};\n")
  string(APPEND source "const unsigned long ${name}_size = sizeof ${name} - 1;\n")
endforeach()
file(WRITE "${OUTPUT}" "${source}")
