// A transposed convolution on the best device present. It prints 1 10 102 20 203 30 300.

#include <kiln/kiln.hpp>

#include <iostream>
#include <vector>

int main() try {
  const kiln::Device device = kiln::Device::best();
  const kiln::Stream stream = device.stream();

  const std::vector<float> signal = {1, 2, 3};
  const std::vector<float> filter = {1, 10, 100};
  const auto type = kiln::TensorType::dense(kiln::DType::f32, {1, 1, 3});
  const kiln::Buffer x(device, type.storage_bytes());
  const kiln::Buffer w(device, type.storage_bytes());
  stream.write(x, signal.data(), x.size());
  stream.write(w, filter.data(), w.size());

  const kiln::Op up = kiln::Op::library("deconv", {{"stride", 2}, {"act", "relu"}});
  const kiln::TensorType output = up.infer_outputs({x.view(type), w.view(type)}).front().type;
  const kiln::Buffer y(device, output.storage_bytes());
  up(stream, {x.view(type), w.view(type)}, {y.view(output)});  // Compiles on first sight of these layouts.

  std::vector<float> result(output.elements());
  stream.read(result.data(), y, y.size());
  for (const float value : result) std::cout << value << ' ';
  std::cout << '\n';
} catch (const kiln::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
