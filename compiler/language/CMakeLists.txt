kiln_layer(language kiln_ir)

# The library is embedded as string literals. Editing one of its files configures again, and so regenerates them.
file(GLOB library_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/ops/*.kiln)
foreach(name ${library_files})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${name})
  file(READ ${PROJECT_SOURCE_DIR}/${name} text)
  string(APPEND embedded_files "{\"${name}\", R\"kiln(${text})kiln\"},\n")
endforeach()
configure_file(library_files.cpp.in library_files.cpp @ONLY)
target_sources(kiln_language PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/library_files.cpp)
