# The warnings that all of kiln's own code is compiled with.
function(kiln_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers
                                           $<$<BOOL:${KILN_WERROR}>:-Werror>)
endfunction()

# kiln_layer(NAME LIBRARY...) makes the static library kiln_NAME from the sources in the current folder.
function(kiln_layer name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
  add_library(kiln_${name} STATIC ${sources})
  set_target_properties(kiln_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(kiln_${name} PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(kiln_${name} PRIVATE -ffunction-sections -fdata-sections)
  target_link_libraries(kiln_${name} PUBLIC ${ARGN})
  kiln_warnings(kiln_${name})
endfunction()

# kiln_test(NAME LIBRARY...) makes the doctest program test_NAME from the sources in the current folder.
function(kiln_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE kiln_test_main ${ARGN})
  kiln_warnings(test_${name})
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

# kiln_library(TARGET NAME FILE LAYER...) makes the shared library libFILE, known as kiln::NAME, from whole layers.
function(kiln_library target name file)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  add_library(${target} SHARED)
  add_library(kiln::${name} ALIAS ${target})
  foreach(layer ${ARGN})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:kiln_${layer}>)
    target_link_libraries(${target} PRIVATE kiln_${layer})
  endforeach()
  # The public headers keep to C++20, which is the newest that CUDA's compiler takes.
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  # Never unloaded: the threads of drivers, and handlers at exit, refer to it.
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports},--gc-sections,--as-needed,-z,nodelete)
  if(NOT KILN_SANITIZE)  # A sanitizer's own functions come from the program.
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} EXPORT_NAME ${name} LINK_DEPENDS ${exports}
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  # Before 1.0, each minor version may change the binary interface.
  set_target_properties(${target} PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endfunction()
