#include "compiler/tune/accuracy.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/tune/testbed.h"
#include "kiln/measure.hpp"

namespace kiln {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double real_error(std::span<const double> result, std::span<const double> expected, double typical) {
  double worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (result[i] == expected[i] || (std::isnan(result[i]) && std::isnan(expected[i]))) continue;
    if (!std::isfinite(result[i]) || !std::isfinite(expected[i])) return kInfinity;
    worst = std::max(worst, std::abs(result[i] - expected[i]) / (std::abs(expected[i]) + typical));
  }
  return worst;
}

double integer_error(std::span<const double> result, std::span<const double> expected) {
  double count = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double distance = std::abs(result[i] - expected[i]);
    if (distance > 1) return kInfinity;
    count += distance;
  }
  return count == 0 ? 0 : count / static_cast<double>(expected.size());
}

/// Whether `after` differs from `before` in its elements alone.
bool gaps_kept(HostTensor before, const HostTensor& after) {
  copy_elements(before.view(), after.view());
  return std::ranges::equal(before.storage(), after.storage());
}

}  // namespace

double tuner::root_mean_square(std::span<const double> values) {
  long double squares = 0;  // which has room for any double's
  for (const long double value : values) squares += std::isfinite(value) ? value * value : 0;
  return values.empty() ? 0 : static_cast<double>(std::sqrt(squares / values.size()));
}

double tuner::error_of(DType dtype, std::span<const double> result, std::span<const double> expected, double typical) {
  return is_real(dtype) ? real_error(result, expected, typical) : integer_error(result, expected);
}

double tuner::tolerance(const Interface& tensors, const TensorInfo& output, Precision precision) {
  constexpr double kOfReal[] = {4e-3, 3e-2, 1e-4, 1e-10};  // f16, bf16, f32, f64
  constexpr double kOfTf32 = 1e-2;
  constexpr double kOfInteger = 1e-3;
  if (!is_real(output.type.dtype)) return kOfInteger;
  double loosest = precision == Precision::tf32 ? kOfTf32 : 0;
  // A narrow output may feed a wide one, and a narrow input is computed in f32.
  for (const TensorInfo& any : tensors.outputs) {
    if (is_real(any.type.dtype)) loosest = std::max(loosest, kOfReal[static_cast<int>(any.type.dtype)]);
  }
  for (const TensorInfo& input : tensors.inputs) {
    if (input.type.dtype < DType::f64) loosest = std::max(loosest, kOfReal[static_cast<int>(DType::f32)]);
  }
  return loosest;
}

std::vector<Accuracy> check(const Spec& spec, const Device& device) {
  tuner::require_room(device.info(), infer(spec));
  const Kernel kernel = compile(spec, device);
  tuner::Testbed testbed(device, {kernel.inputs(), kernel.outputs()});
  const std::vector<Buffer>& results = testbed.run(kernel);
  std::vector<TensorView> inputs;
  for (const HostTensor& input : testbed.host_inputs()) inputs.push_back(input.view());
  const std::vector<std::vector<double>> expected = reference(spec, inputs);

  std::vector<Accuracy> accuracies;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const TensorInfo& output = kernel.outputs()[i];
    HostTensor before(output.type), after(output.type);
    std::ranges::fill(before.storage(), tuner::kPoison);
    if (output.same_as >= 0) before = testbed.host_inputs()[output.same_as];
    device.stream().read(after.storage().data(), results[i], results[i].size());

    std::vector<double> values(expected[i].size());
    copy_elements({values.data(), DType::f64, output.type.shape}, after.view());
    const double error = tuner::error_of(output.type.dtype, values, expected[i], tuner::root_mean_square(expected[i]));
    accuracies.push_back({.output = output.name,
                          .error = gaps_kept(std::move(before), after) ? error : kInfinity,
                          .tolerance = tuner::tolerance(testbed.tensors(), output, spec.precision)});
  }
  return accuracies;
}

}  // namespace kiln
