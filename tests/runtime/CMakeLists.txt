kiln_test(runtime kiln_runtime)

find_path(KILN_CUDA_INCLUDE_DIR cuda.h PATHS /usr/local/cuda/include)
if(KILN_CUDA_INCLUDE_DIR)
  target_include_directories(test_runtime SYSTEM PRIVATE ${KILN_CUDA_INCLUDE_DIR})
endif()
if(KILN_SANITIZE MATCHES thread)  # Its operator new comes first, and takes the place of the tests' own.
  target_link_options(test_runtime PRIVATE LINKER:--allow-multiple-definition)
endif()
