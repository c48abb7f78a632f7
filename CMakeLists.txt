cmake_minimum_required(VERSION 4.4)
project(kiln VERSION 0.1.0 DESCRIPTION "A JIT kernel compiler for tensor expressions" LANGUAGES C CXX)

option(KILN_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(KILN_PYTHON "Build the Python module" OFF)
set(KILN_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")
option(KILN_WERROR "Treat warnings as errors" OFF)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "kiln needs GCC 16 or later, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}")
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(KILN_SANITIZE)
  # LLVM is built without the type information that the check of virtual calls needs.
  add_compile_options(-fsanitize=${KILN_SANITIZE} -fno-sanitize=vptr -fno-sanitize-recover=all -gline-tables-only)
  add_link_options(-fsanitize=${KILN_SANITIZE})
endif()

include(cmake/Layers.cmake)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_subdirectory(support)
add_subdirectory(plan)
add_subdirectory(ir)
add_subdirectory(templates)
add_subdirectory(codegen)
add_subdirectory(runtime)
add_subdirectory(compiler)

set(runtime_layers support plan runtime)
kiln_library(kiln kiln kiln ${runtime_layers} compiler api tune)
kiln_library(kiln_runtime_library runtime kiln_runtime ${runtime_layers})

add_subdirectory(compiler/tune/worker)
add_subdirectory(cli)
if(KILN_PYTHON)
  add_subdirectory(python)
endif()

include(cmake/Install.cmake)

if(KILN_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
