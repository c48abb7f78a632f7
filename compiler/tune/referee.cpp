#include "compiler/tune/referee.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numbers>
#include <numeric>

#include "compiler/pipeline.h"
#include "compiler/tune/accuracy.h"
#include "compiler/tune/process.h"
#include "ir/elements.h"
#include "ir/interpreter.h"

namespace kiln::tuner {
namespace {

constexpr std::size_t kMostSamples = 1024;
constexpr double kInterpreterSeconds = 0.15;

/// `Accuracy::error`, for the device. The `max` of a NaN is NaN, which passes no tolerance.
constexpr const char* kDistances = R"(
def real_distance(a: T[N], b: T[N]; typical) -> (error: f32[]) {
  error[] = max(i: if a[i] == b[i] or (isnan(a[i]) and isnan(b[i])) then 0 else abs(a[i] - b[i]) / (abs(b[i]) + typical))
}
def integer_distance(a: T[N], b: T[N]) -> (error: f32[]) {
  error[] = mean(i: if a[i] == b[i] then 0 else if a[i] == b[i] + 1 or b[i] == a[i] + 1 then 1 else inf)
})";

/// A tensor's whole storage, gaps included, as one row.
TensorType flat(const TensorType& type) {
  return TensorType::dense(type.dtype == DType::boolean ? DType::u8 : type.dtype,
                           {type.storage_bytes() / size_of(type.dtype)});
}

Kernel distance_kernel(const Device& device, const TensorType& type, double typical) {
  Spec spec{.op = is_real(type.dtype) ? "real_distance" : "integer_distance", .source = kDistances};
  if (is_real(type.dtype)) spec.params["typical"] = typical;
  spec.tensors["a"] = spec.tensors["b"] = TensorSpec::of(flat(type));
  return compile(spec, device, {.cache = false});  // It is for these values alone.
}

double distance_between(const Kernel& distance, const Buffer& a, const Buffer& b) {
  const Device& device = distance.device();
  const TensorType& type = distance.inputs().front().type;
  const Buffer result(device, kAlignment);
  const Buffer workspace(device, distance.workspace_bytes());
  distance.launch(device.stream(), {a.view(type), b.view(type)}, {result.view(distance.outputs().front().type)},
                  workspace);
  float error = 0;
  device.stream().read(&error, result, sizeof error);
  return error;
}

/// Row-major numbers of elements: all of a small tensor's, or else some from all over it, the last first.
std::vector<int64_t> sample_numbers(int64_t elements) {
  // Steps of the golden section spread evenly, however few are taken.
  auto step = static_cast<int64_t>(static_cast<double>(elements) / std::numbers::phi);
  while (std::gcd(step, elements) > 1) ++step;
  std::vector<int64_t> numbers(std::min<std::size_t>(elements, kMostSamples));
  int64_t number = elements - 1;
  for (int64_t& sample : numbers) sample = std::exchange(number, (number + step) % elements);
  return numbers;
}

double value_at(const Stream& stream, const Buffer& buffer, const TensorType& type, int64_t number) {
  const int64_t position = ir::position_of(type, number);
  std::uint64_t bits = 0;
  stream.read(&bits, buffer.at(type.origin_bytes() + position * size_of(type.dtype)), size_of(type.dtype));
  double value = 0;
  copy_elements({&value, DType::f64, {}}, {&bits, type.dtype, {}});
  return value;
}

std::string describe(const std::string& output, std::string_view oracle, double error, double tolerance) {
  if (error <= tolerance) return "";
  return fmt::format("{} differs from {} by {:.2g}; the tolerance is {:.2g}", output, oracle, error, tolerance);
}

}  // namespace

Referee::Referee(const Spec& spec, Testbed& testbed, const Kernel& trusted) {
  const Device& device = trusted.device();
  const ir::Program program = compiler::run_pipeline(spec, {}, Stage::tensor).program;
  std::vector<const void*> inputs;
  for (const HostTensor& input : testbed.host_inputs())
    inputs.push_back(input.storage().data() + input.type().origin_bytes());
  ir::Interpreter interpreter(program, inputs);

  const std::vector<Buffer>& results = testbed.run(trusted);
  for (std::size_t i = 0; i < results.size() && own_fault_.empty(); ++i) {
    const TensorInfo& output = trusted.outputs()[i];
    if (output.type.elements() == 0) continue;
    const std::vector<int64_t> numbers = sample_numbers(output.type.elements());
    std::vector<double> values, expected;
    for (const int64_t number : numbers) values.push_back(value_at(device.stream(), results[i], output.type, number));
    const Clock::time_point start = Clock::now();
    while (expected.size() < numbers.size() && (expected.size() < 2 || seconds_since(start) < kInterpreterSeconds)) {
      expected.push_back(interpreter.expected(program.outputs[i], numbers[expected.size()]));
    }

    const double typical = root_mean_square(values);
    const double allowed = tolerance(testbed.tensors(), output, spec.precision);
    own_fault_ =
        describe(output.name, "the interpreter's", error_of(output.type.dtype, values, expected, typical), allowed);
    const Buffer kept(device, results[i].size());
    device.stream().copy(kept, results[i], kept.size());
    outputs_.push_back({i, kept, allowed, distance_kernel(device, output.type, typical)});
  }
}

std::string Referee::fault_of(Testbed& testbed, const Kernel& kernel) const {
  const std::vector<Buffer>& results = testbed.run(kernel);
  for (const Expected& expected : outputs_) {
    const double error = distance_between(expected.distance, results[expected.output], expected.storage);
    const std::string& name = kernel.outputs()[expected.output].name;
    if (std::string fault = describe(name, "the checked result", error, expected.tolerance); !fault.empty())
      return fault;
  }
  return "";
}

}  // namespace kiln::tuner
