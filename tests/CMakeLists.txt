find_package(doctest REQUIRED)
# Tests spend their time in kiln, and g++ takes three times as long to optimize them.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-O0>)
add_library(kiln_test_main STATIC main.cpp)
target_link_libraries(kiln_test_main PUBLIC doctest::doctest)
# doctest includes <ciso646>, and RapidCheck uses std::aligned_storage.
target_compile_options(kiln_test_main PUBLIC -Wno-cpp -Wno-deprecated-declarations)
target_include_directories(kiln_test_main PUBLIC ${PROJECT_SOURCE_DIR})

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
