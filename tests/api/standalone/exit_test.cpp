// Exits with work in flight on every device, and with kiln's objects in static storage. It must neither hang nor crash.

#include <chrono>
#include <vector>

#include "kiln/kiln.hpp"

int main() {
  static std::vector<kiln::Buffer> buffers;
  // A new constant makes an OpenCL driver compile on its own threads, after the launch has returned.
  const auto novel = std::chrono::system_clock::now().time_since_epoch().count() % 1'000'000;
  static const kiln::Op op =
      kiln::Op::define("def f(x: T[N]; b) -> (y: T[N]) { y[i] = sin(x[i]) + b }", {{"b", novel}});
  const auto type = kiln::TensorType::dense(kiln::DType::f32, {1 << 20});
  for (const kiln::DeviceInfo& info : kiln::Device::list()) {
    const kiln::Device device = kiln::Device::open(info.id);
    const kiln::TensorView x = buffers.emplace_back(device, type.storage_bytes()).view(type);
    for (int launch = 0; launch < 10; ++launch) op(device.stream(), {x}, {x});
  }
}
