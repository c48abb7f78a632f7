kiln_test(runtime kiln_runtime)

find_path(KILN_CUDA_INCLUDE_DIR cuda.h PATHS /usr/local/cuda/include)
if(KILN_CUDA_INCLUDE_DIR)
  target_include_directories(test_runtime SYSTEM PRIVATE ${KILN_CUDA_INCLUDE_DIR})
endif()
