find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
nanobind_add_module(kiln_python NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(kiln_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY kiln
                                             INSTALL_RPATH "$ORIGIN;$ORIGIN/../.." BUILD_WITH_INSTALL_RPATH ON)
target_include_directories(kiln_python PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kiln_python PRIVATE kiln)
add_dependencies(kiln_python kiln_worker)
kiln_warnings(kiln_python)
# GCC cannot see that nanobind calls a function only once all its arguments are converted.
target_compile_options(kiln_python PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

# With these links, build/python holds the whole package, for PYTHONPATH.
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} kiln/*.py kiln/*.pyi)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/kiln)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module} SYMBOLIC)
endforeach()

file(GLOB license ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
set(KILN_NANOBIND_LICENSE ${license} PARENT_SCOPE)
