// kiln in an application that has its own CUDA stream, memory and graph. It prints 1 10 102 20 203 30 300.

#include <cuda_runtime.h>
#include <kiln/kiln.hpp>

#include <array>
#include <iostream>

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

}  // namespace

int main() try {
  // The CUDA runtime and `Device::open` both use the device's primary context.
  const kiln::Device device = kiln::Device::open("cuda:0");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));

  // One allocation holds x, w and y.
  std::array<float, 13> data = {1, 2, 3, 1, 10, 100};
  float* memory = nullptr;
  check(cudaMalloc(&memory, sizeof data));
  const auto view = [&](std::int64_t first, std::int64_t length) {
    return kiln::TensorView({.kind = kiln::DeviceKind::cuda, .handle = memory + first}, kiln::DType::f32,
                            {1, 1, length});
  };

  const kiln::Op up = kiln::Op::library("deconv", {{"stride", 2}});
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  up(device.wrap_stream(stream), {view(0, 3), view(3, 3)}, {view(6, 7)});
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&replay, graph, 0));

  check(cudaMemcpyAsync(memory, data.data(), sizeof data, cudaMemcpyHostToDevice, stream));
  check(cudaGraphLaunch(replay, stream));
  check(cudaMemcpyAsync(data.data(), memory, sizeof data, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));

  for (const float value : std::span(data).last(7)) std::cout << value << ' ';
  std::cout << '\n';
  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
  check(cudaFree(memory));
  check(cudaStreamDestroy(stream));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
