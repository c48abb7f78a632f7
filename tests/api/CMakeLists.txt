kiln_test(api kiln fmt::fmt ${CMAKE_DL_LIBS})

# Whole programs, which pass if they exit with 0.
foreach(source c_api_test.c exit_test.cpp)
  string(REGEX REPLACE "_test.*" "" name ${source})
  add_executable(test_${name} standalone/${source})
  target_link_libraries(test_${name} PRIVATE kiln)
  set_target_properties(test_${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_compile_options(test_${name} PRIVATE -pedantic)
  kiln_warnings(test_${name})
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT KILN_CACHE_MEGABYTES=0 TIMEOUT 120)
endforeach()
add_dependencies(test_c_api kiln_worker)
