#include <algorithm>

#include "compiler/tune/testbed.h"
#include "kiln/measure.hpp"

namespace kiln {
namespace {

/// No device has so little arithmetic that a program with fewer flops for each byte is held back by it.
constexpr std::int64_t kLeastIntensity = 4;

double copy_bytes_per_second(const Device& device) {
  constexpr std::int64_t kElements = std::int64_t{1} << 25;
  Spec copy{.source = "def copy(x: T[N]) -> (y: T[N]) { y[i] = x[i] }"};
  copy.tensors["x"] = TensorSpec::of(TensorType::dense(DType::f32, {kElements}));
  return 2.0 * kElements * size_of(DType::f32) / time_call(compile(copy, device));
}

double flops_per_second(const Device& device, DType dtype, Precision precision) {
  const std::int64_t size = device.info().is_gpu ? 4096 : 768;
  Spec product{.source = "def product(a: T[M, K], b: T[N, K]) -> (c: T[M, N]) { c[m, n] = sum(k: a[m, k] * b[n, k]) }",
               .precision = precision};
  product.tensors["a"] = product.tensors["b"] = TensorSpec::of(TensorType::dense(dtype, {size, size}));
  return 2.0 * static_cast<double>(size * size * size) / time_call(compile(product, device));
}

}  // namespace

double time_call(const Kernel& kernel) {
  constexpr int kSamples = 15;
  constexpr double kTooSlowToRepeat = 0.5;
  tuner::Testbed testbed(kernel.device(), {kernel.inputs(), kernel.outputs()});
  testbed.run(kernel);
  return tuner::lower_quartile(testbed.time(kernel, kSamples, kTooSlowToRepeat));
}

double Roofline::seconds(const Spec& spec) {
  const Explanation work = explain(spec, device_);
  if (bytes_per_second_ == 0) bytes_per_second_ = copy_bytes_per_second(device_);
  const double moving = static_cast<double>(work.bytes) / bytes_per_second_;
  if (work.flops <= kLeastIntensity * work.bytes || work.tensors.inputs.empty()) return moving;

  const DType first = work.tensors.inputs.front().type.dtype;
  const DType operand = is_real(first) ? first : DType::f32;
  double& rate = flops_per_second_[{operand, spec.precision}];
  if (rate == 0) rate = flops_per_second(device_, operand, spec.precision);
  return std::max(moving, static_cast<double>(work.flops) / rate);
}

}  // namespace kiln
