find_package(CLI11 REQUIRED)
find_package(PNG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
add_executable(kiln_cli ${sources})
set_target_properties(kiln_cli PROPERTIES OUTPUT_NAME kiln RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(kiln_cli PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kiln_cli PRIVATE kiln CLI11::CLI11 PNG::PNG fmt::fmt)
kiln_warnings(kiln_cli)
