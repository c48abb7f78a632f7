kiln_test(api kiln ${CMAKE_DL_LIBS})

add_executable(test_c_api c_api_test.c)
target_link_libraries(test_c_api PRIVATE kiln)
set_target_properties(test_c_api PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(test_c_api PRIVATE -pedantic)
kiln_warnings(test_c_api)
add_test(NAME c_api COMMAND test_c_api)
