# Builds against an installed kiln: cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 4.4)
project(kiln_examples LANGUAGES C CXX)

if(NOT TARGET kiln::kiln)
  find_package(kiln 0.1 REQUIRED)
endif()

add_executable(upsample upsample.cpp)
target_link_libraries(upsample PRIVATE kiln::kiln)

add_executable(upsample_c upsample.c)
target_link_libraries(upsample_c PRIVATE kiln::kiln)

add_executable(autoencoder autoencoder.cpp)
target_link_libraries(autoencoder PRIVATE kiln::kiln)

add_executable(run_bundle run_bundle.cpp)
target_link_libraries(run_bundle PRIVATE kiln::runtime)

find_package(OpenCL)
if(OpenCL_FOUND)
  add_executable(opencl_queue opencl_queue.cpp)
  target_link_libraries(opencl_queue PRIVATE kiln::kiln OpenCL::OpenCL)
endif()

find_package(CUDAToolkit)
if(CUDAToolkit_FOUND)
  add_executable(cuda_graph cuda_graph.cpp)
  target_link_libraries(cuda_graph PRIVATE kiln::kiln CUDA::cudart)
endif()
