// kiln in an application that has its own OpenCL context, queue and buffer. It prints 1 10 102 20 203 30 300.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <kiln/kiln.hpp>

#include <array>
#include <iostream>

int main() try {
  cl_platform_id platform = nullptr;
  cl_device_id id = nullptr;
  clGetPlatformIDs(1, &platform, nullptr);
  clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &id, nullptr);
  cl_context context = clCreateContext(nullptr, 1, &id, nullptr, nullptr, nullptr);
  const kiln::Device device = kiln::Device::from_opencl(context, id);

  // One buffer holds x, w and y.
  std::array<float, 13> data = {1, 2, 3, 1, 10, 100};
  cl_command_queue queue = clCreateCommandQueue(context, id, 0, nullptr);
  cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof data, nullptr, nullptr);
  const auto view = [&](std::int64_t first, std::int64_t length) {
    const kiln::MemoryView origin{.kind = kiln::DeviceKind::opencl, .handle = buffer, .offset = first * 4};
    return kiln::TensorView(origin, kiln::DType::f32, {1, 1, length});
  };

  // kiln's work takes its turn in the queue, and nothing waits until the read.
  const kiln::Op up = kiln::Op::library("deconv", {{"stride", 2}});
  clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, sizeof data, data.data(), 0, nullptr, nullptr);
  up(device.wrap_stream(queue), {view(0, 3), view(3, 3)}, {view(6, 7)});
  clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof data, data.data(), 0, nullptr, nullptr);

  for (const float value : std::span(data).last(7)) std::cout << value << ' ';
  std::cout << '\n';
  clReleaseMemObject(buffer);
  clReleaseCommandQueue(queue);
  clReleaseContext(context);
} catch (const kiln::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
