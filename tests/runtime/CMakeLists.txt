kiln_test(runtime kiln_runtime)

find_path(KILN_CUDA_INCLUDE_DIR cuda.h PATHS /usr/local/cuda/include)
if(KILN_CUDA_INCLUDE_DIR)
  target_include_directories(test_runtime SYSTEM PRIVATE ${KILN_CUDA_INCLUDE_DIR})
endif()
if(KILN_SANITIZE MATCHES thread)  # The tests replace operator new, as that part of the sanitizer would.
  target_link_options(test_runtime PRIVATE -fno-sanitize-link-c++-runtime)
endif()
