// Trains a small convolutional autoencoder with kiln kernels alone. Only the forward pass is written down.

#include <kiln/kiln.hpp>

#include <cstdio>
#include <string>
#include <vector>

namespace {

constexpr const char* kSource = R"(
  fn noise(i) = sin(12.9898 * i) * 437.585 % 2 - 1

  # Soft blobs, at a different place in each picture.
  def draw() -> (y: f32[N, 1, H, W]) {
    y[n, c, h, w] = gaussian(h / 4 - 2 - noise(n)) * gaussian(w / 4 - 2 - noise(n + N))
  }

  def initialize(; seed) -> (y: f32[K, C, R, S]) { y[k, c, r, s] = 0.2 * noise(seed + ((k * C + c) * R + r) * S + s) }

  def descend(w: T[S...], slope: T[S...]; rate) -> (y: T[S...]) { y[s...] = w[s...] - rate * slope[s...] }

  def error(x: T[N, 1, H, W], encoder: T[K, 1, 4, 4], decoder: T[K, 1, 4, 4]) -> (loss: T[]) {
    code = conv(x, encoder; stride = 4, act = tanh)
    copy = deconv(code, decoder; stride = 4)
    loss[] = mean(i...: (copy[i...] - x[i...]) ** 2)
  }
)";

/// A dense `f32` tensor that owns its memory on a device.
class Tensor {
 public:
  Tensor(const kiln::Device& device, std::vector<std::int64_t> shape)
      : type_(kiln::TensorType::dense(kiln::DType::f32, std::move(shape))), buffer_(device, type_.storage_bytes()) {}

  const kiln::Buffer& buffer() const { return buffer_; }
  operator kiln::TensorView() const { return buffer_.view(type_); }  // NOLINT(google-explicit-constructor)

 private:
  kiln::TensorType type_;
  kiln::Buffer buffer_;
};

kiln::Op op(std::string name, kiln::Params params = {}, std::vector<std::string> grad = {}) {
  return kiln::Op({.op = std::move(name), .source = kSource, .params = std::move(params), .grad = std::move(grad)});
}

}  // namespace

int main() {
  const kiln::Device device = kiln::Device::best();
  const kiln::Stream stream = device.stream();
  const Tensor pictures(device, {32, 1, 16, 16}), loss(device, {}), one(device, {});
  const std::vector<std::int64_t> filter = {4, 1, 4, 4};
  const Tensor encoder(device, filter), decoder(device, filter), d_encoder(device, filter), d_decoder(device, filter);

  op("draw")(stream, {}, {pictures});
  op("initialize", {{"seed", 1}})(stream, {}, {encoder});
  op("initialize", {{"seed", 100}})(stream, {}, {decoder});
  float value = 1;
  stream.write(one.buffer(), &value, sizeof value);

  const kiln::Op forward = op("error");
  const kiln::Op backward = op("error", {}, {"encoder", "decoder"});
  const kiln::Op descend = op("descend", {{"rate", 2.0}});
  for (int step = 0; step <= 300; ++step) {
    if (step % 50 == 0) {
      forward(stream, {pictures, encoder, decoder}, {loss});
      stream.read(&value, loss.buffer(), sizeof value);
      std::printf("step %3d  loss %.6f\n", step, value);
    }
    backward(stream, {pictures, encoder, decoder, one}, {d_encoder, d_decoder});
    descend(stream, {encoder, d_encoder}, {encoder});
    descend(stream, {decoder, d_decoder}, {decoder});
  }
  stream.synchronize();
}
