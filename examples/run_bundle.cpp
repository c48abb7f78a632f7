// Runs a kernel that was compiled ahead of time, with libkiln_runtime alone. It prints 1 10 102 20 203 30 300.
//
//   kiln export upsample.json --target ptx --arch sm_80 -o upsample.bundle
//   run_bundle upsample.bundle cuda

#include <kiln/kernel.hpp>

#include <iostream>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 3) throw kiln::UserError("usage: run_bundle BUNDLE DEVICE");
  const kiln::Device device = kiln::Device::open(argv[2]);
  const kiln::Stream stream = device.stream();
  const kiln::Kernel kernel = kiln::Kernel::load(argv[1], device);

  const std::vector<float> signal = {1, 2, 3};
  const std::vector<float> filter = {1, 10, 100};
  std::vector<float> result(7);
  const kiln::Buffer x(device, 3 * sizeof(float));
  const kiln::Buffer w(device, 3 * sizeof(float));
  const kiln::Buffer y(device, 7 * sizeof(float));
  const kiln::Buffer workspace(device, kernel.workspace_bytes());
  stream.write(x, signal.data(), x.size());
  stream.write(w, filter.data(), w.size());

  const auto view = [](const kiln::Buffer& buffer, std::int64_t length) {
    return kiln::TensorView(buffer, kiln::DType::f32, {1, 1, length});
  };
  kernel.launch(stream, {view(x, 3), view(w, 3)}, {view(y, 7)}, workspace);

  stream.read(result.data(), y, y.size());
  for (const float value : result) std::cout << value << ' ';
  std::cout << '\n';
} catch (const kiln::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
