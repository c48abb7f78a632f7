# The library starts this program, and looks for it in its own folder.
add_executable(kiln_worker main.cpp)
set_target_properties(kiln_worker PROPERTIES OUTPUT_NAME kiln-worker RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                             INSTALL_RPATH $ORIGIN)
target_include_directories(kiln_worker PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kiln_worker PRIVATE kiln)
kiln_warnings(kiln_worker)
