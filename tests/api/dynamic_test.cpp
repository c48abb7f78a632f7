// Kernels with run-time sizes, against the interpreter.

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <random>

#include "tests/api/programs.h"
#include "tests/guarded_block.h"

namespace kiln::testing {
namespace {

using std::int64_t;
using Sizes = std::vector<int64_t>;

TensorSpec of(Sizes shape, DType dtype = DType::f32) { return {.dtype = dtype, .shape = std::move(shape)}; }
TensorSpec channels_last(Sizes shape) {
  return {.dtype = DType::f32, .shape = std::move(shape), .order = {{0, 2, 3, 1}}};
}

HostTensor small_whole_numbers(const TensorType& type, std::mt19937& engine) {
  std::vector<double> values(type.elements());
  for (double& value : values) value = static_cast<double>(engine() % 7) - (is_real(type.dtype) ? 3 : 0);
  return {type, {values.data(), DType::f64, type.shape}};
}

void check_values(const HostTensor& result, const std::vector<double>& expected) {
  std::vector<double> actual(expected.size());
  copy_elements({actual.data(), DType::f64, result.type().shape}, result.view());
  const double tolerance = size_of(result.type().dtype) == 2 ? 1e-3 : 2e-5;
  const auto [got, wanted] = std::ranges::mismatch(actual, expected, [&](double a, double b) {
    return a == b || std::abs(a - b) <= tolerance * (1 + std::abs(b)) || (std::isnan(a) && std::isnan(b));
  });
  if (got != actual.end()) FAIL_CHECK("element ", got - actual.begin(), " is ", *got, ", not ", *wanted);
}

/// Launches a kernel on the tensors of a spec, in a workspace of just the size that it asks for.
void check_launch(const Kernel& kernel, const Spec& spec) {
  const Stream stream = kernel.device().stream();
  const Interface tensors = infer(spec);
  std::mt19937 engine(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp): a failure must repeat.
  std::vector<HostTensor> data;
  std::vector<GuardedBlock> sources, results;
  std::vector<TensorView> on_host, inputs, outputs;
  for (const TensorInfo& input : tensors.inputs) {
    const HostTensor& tensor = data.emplace_back(small_whole_numbers(input.type, engine));
    on_host.push_back(tensor.view());
    inputs.push_back(sources.emplace_back(kernel.device(), input.type.storage_bytes()).view(input.type));
    stream.write(sources.back().memory(), tensor.storage().data(), input.type.storage_bytes());
  }
  for (const TensorInfo& output : kernel.infer_outputs(inputs)) {
    REQUIRE(output.type.shape == tensors.outputs[results.size()].type.shape);
    results.push_back(output.same_as < 0 ? GuardedBlock(kernel.device(), output.type.storage_bytes())
                                         : sources[output.same_as]);
    outputs.push_back(results.back().view(output.type));
  }
  const GuardedBlock workspace(kernel.device(), kernel.workspace_bytes(inputs, outputs));
  kernel.launch(stream, inputs, outputs, workspace.memory());
  const std::vector<std::vector<double>> expected = reference(spec, on_host);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    HostTensor result(tensors.outputs[i].type);
    stream.read(result.storage().data(), results[i].memory(), result.type().storage_bytes());
    check_values(result, expected[i]);
  }
}

struct Case {
  std::string name;
  std::vector<std::string> dynamic;
  std::function<Spec(const Sizes&)> spec_at;
  std::vector<Sizes> sizes;     ///< The typical ones come first.
  std::string template_on_cpu;  ///< That of the last group, if it matters.

  Spec spec() const {
    Spec typical = spec_at(sizes.front());
    typical.dynamic = dynamic;
    return typical;
  }
  void check(const Kernel& kernel) const {
    for (const Sizes& each : sizes) {
      INFO(name, " at ", each.front(), " ... ", each.back());
      check_launch(kernel, spec_at(each));
    }
  }
};

Spec program(std::string source, std::map<std::string, TensorSpec> tensors, std::vector<std::string> grad = {}) {
  return {.source = std::move(source), .tensors = std::move(tensors), .grad = std::move(grad)};
}

Spec library_op(std::string op, std::map<std::string, TensorSpec> tensors, Params params = {},
                std::vector<std::string> grad = {}) {
  return {.op = std::move(op), .params = std::move(params), .tensors = std::move(tensors), .grad = std::move(grad)};
}

Spec softmax_at(const Sizes& s) { return library_op("softmax", {{"x", of({s[0], s[1]})}}); }
Spec share_at(const Sizes& s) { return program(kShare, {{"x", of({s[0]})}, {"z", of({s[1]})}}); }
Spec conv_at(const Sizes& s) {
  return library_op("conv", {{"x", of({s[0], 4, s[1], s[2]})}, {"w", of({16, 4, 3, 3})}, {"bias", of({16})}},
                    {{"pad", 1}});
}

/// One for each way in which a template meets a run-time size.
std::vector<Case> typical_cases() {
  const std::vector<Sizes> lengths = {{100}, {0}, {1}, {7}, {113}, {1009}};
  const std::vector<Sizes> batches = {{4}, {0}, {1}, {3}, {5}, {13}};
  const std::vector<Sizes> images = {{2, 6, 8}, {0, 3, 3}, {1, 1, 1}, {3, 7, 17}, {1, 13, 37}};
  return {
      {"a map",
       {"S"},
       [](const Sizes& s) { return program(kScale, {{"x", of({s[0], s[1]})}}); },
       {{3, 40}, {0, 5}, {5, 0}, {1, 1}, {7, 131}},
       "map"},
      {"softmax over a length",
       {"B", "D"},
       softmax_at,
       {{5, 200}, {0, 3}, {3, 0}, {1, 1}, {11, 67}, {2, 1009}},
       "rows"},
      {"mvn over an image",
       {"N", "S"},
       [](const Sizes& s) { return library_op("mvn", {{"x", of({s[0], 3, s[1], s[2]})}}); },
       images,
       "rows"},
      {"conv over an image", {"N", "H"}, conv_at, images, "blocked"},
      {"a weight gradient over a batch",
       {"N"},
       [](const Sizes& s) {
         return library_op("conv_weight_grad", {{"x", of({s[0], 4, 6, 6})}, {"dy", of({s[0], 16, 6, 6})}},
                           {{"filter", Sizes{3, 3}}, {"pad", 1}});
       },
       batches,
       "blocked"},
      {"cumsum",
       {"D"},
       [](const Sizes& s) { return library_op("cumsum", {{"x", of({2, s[0]})}}); },
       {{100}, {0}, {1}, {129}, {401}},
       "scan"},
      {"the gradient of a lookup",
       {"B"},
       [](const Sizes& s) {
         return library_op("embedding", {{"ids", of({s[0]}, DType::i32)}, {"table", of({20, 4})}}, {}, {"table"});
       },
       lengths,
       "scatter"},
  };
}

std::vector<Case> further_cases() {
  const std::vector<Sizes> lengths = {{40}, {0}, {1}, {7}, {49}, {211}};
  const std::vector<Sizes> batches = {{1}, {0}, {2}, {7}};
  const std::vector<Sizes> images = {{2, 5, 6}, {0, 3, 3}, {1, 2, 2}, {3, 7, 19}, {1, 13, 3}};
  const auto on_row = [](const char* source) {
    return [=](const Sizes& s) { return program(source, {{"x", of({s[0]})}}); };
  };
  return {
      {"deconv",
       {"N", "I"},
       [](const Sizes& s) {
         Spec spec =
             library_op("deconv", {{"x", channels_last({s[0], 4, s[1], s[2]})}, {"w", channels_last({4, 8, 4, 4})}},
                        {{"stride", 2}, {"pad", 1}});
         spec.tensors["y"].order = {0, 2, 3, 1};
         return spec;
       },
       images,
       "blocked"},
      {"the gradients of conv",
       {"N", "H"},
       [](const Sizes& s) {
         return library_op("conv", {{"x", of({s[0], 2, s[1], s[2]})}, {"w", of({3, 2, 3, 3})}, {"bias", of({3})}},
                           {{"stride", 2}, {"pad", 1}}, {"x", "w", "bias"});
       },
       images},
      {"max_pool",
       {"H"},
       [](const Sizes& s) { return library_op("max_pool", {{"x", of({1, 2, s[1], s[2]})}}, {{"filter", 2}}); },
       images},
      {"matmul",
       {"M", "K", "N"},
       [](const Sizes& s) { return library_op("matmul", {{"a", of({s[0], s[1]})}, {"b", of({s[1], s[2]})}}); },
       {{12, 20, 32}, {0, 1, 1}, {3, 0, 2}, {1, 1, 1}, {29, 67, 37}},
       "blocked"},
      {"the gradients of layer_norm",
       {"B", "D"},
       [](const Sizes& s) {
         return library_op("layer_norm", {{"x", of({s[0], s[1]})}, {"scale", of({s[1]})}}, {}, {"x", "scale"});
       },
       {{4, 24}, {0, 5}, {3, 0}, {9, 71}}},
      {"the same over a batch",
       {"B"},
       [](const Sizes& s) {
         return library_op("layer_norm", {{"x", of({s[0], 24})}, {"scale", of({24})}}, {}, {"x", "scale"});
       },
       lengths,
       "totals"},
      {"the gradients of group_norm",
       {"N"},
       [](const Sizes& s) {
         return library_op("group_norm", {{"x", of({s[0], 4, 32})}, {"scale", of({4})}}, {{"groups", 2}},
                           {"x", "scale"});
       },
       {{3}, {0}, {1}, {7}},
       "totals"},
      {"rms_norm in place",
       {"D"},
       [](const Sizes& s) { return library_op("rms_norm", {{"x", of({3, s[0]})}, {"y", {.same_as = "x"}}}); },
       lengths},
      {"batch_norm in training",
       {"N"},
       [](const Sizes& s) { return library_op("batch_norm", {{"x", of({s[0], 3, 20})}}, {{"training", true}}); },
       batches},
      {"cross_entropy",
       {"N", "C"},
       [](const Sizes& s) {
         return library_op("cross_entropy", {{"x", of({s[0], s[1]})}, {"target", of({s[0]}, DType::i64)}});
       },
       {{6, 10}, {0, 8}, {1, 7}, {19, 53}}},
      {"the gradient of cumsum",
       {"D"},
       [](const Sizes& s) { return library_op("cumsum", {{"x", of({s[0]})}}, {}, {"x"}); },
       lengths,
       "scan"},
      {"a slice of a longer cache",
       {"D"},
       [](const Sizes& s) {
         return library_op("softmax",
                           {{"x", {.dtype = DType::f32, .shape = {{3, s[0]}}, .strides = {{256, 1}}, .offset = 1}}});
       },
       lengths},
      {"a reversal in place",
       {"N"},
       [](const Sizes& s) {
         return program("def f(x: T[N]) -> (y: T[N]) { y[i] = x[N - 1 - i] }",
                        {{"x", of({s[0]})}, {"y", {.same_as = "x"}}});
       },
       lengths},
      {"clamped neighbours",
       {"N"},
       on_row("def f(x: T[N]) -> (y: T[2 * N]) { y[i] = x[clamp(i // 2 - 1, 0, N - 1)] + x[0] / N }"),
       lengths},
      {"argmax", {"N"}, on_row("def f(x: T[N]) -> (y: i64[]) { y[] = argmax(i: x[i] + i % 50) }"), lengths},
  };
}

TEST_CASE("one kernel serves every size, on every device") {
  on_devices({"cpu", "emulated", "cuda"}, [](const Device& device) {
    for (const Case& each : typical_cases()) each.check(compile(each.spec(), device, {.cache = false}));
  });
  const Case share{"a sum that others read", {"N", "M"}, share_at, {{16, 5}, {0, 2}, {3, 0}, {20011, 41}}};
  on_every_device([&](const Device& device) { share.check(compile(share.spec(), device, {.cache = false})); });
}

TEST_CASE("run-time sizes pass through gradients, views, calls and work in place") {
  for (const Case& each : further_cases()) each.check(compile(each.spec(), Device::open("cpu"), {.cache = false}));
}

TEST_CASE("run-time sizes keep the templates") {
  for (const auto& cases : {typical_cases(), further_cases()}) {
    for (const Case& each : cases) {
      INFO(each.name);
      if (each.template_on_cpu.empty()) continue;
      CHECK(candidate_schedules(each.spec(), Device::open("cpu")).back().front().template_name == each.template_on_cpu);
    }
  }
}

TEST_CASE("a blocked product skips only the tiles past a run-time size") {
  const auto product_at = [](const Sizes& s) {
    Spec spec = program("def f(a: T[M, K], b: T[K, N]) -> (y: T[M, N]) { y[m, n] = sum(k: a[m, k] * b[k, n]) }",
                        {{"a", of({s[0], 5})}, {"b", of({5, 192})}});
    spec.schedule = {"blocked", {{"rows", 48}, {"columns", 16}}};
    return spec;
  };
  const Case product{"a product", {"M"}, product_at, {{192}, {30}, {250}}};
  product.check(compile(product.spec(), Device::open("cpu"), {.cache = false}));
}

TEST_CASE("tensor cores take run-time sizes") {
  const auto spec_at = [](const Sizes& s) {
    Spec spec = library_op("matmul", {{"a", of({s[0], s[1]}, DType::f16)}, {"b", of({s[1], 16}, DType::f16)}});
    spec.schedule.template_name = "contraction";
    return spec;
  };
  const Case product{"a product", {"M", "K"}, spec_at, {{32, 16}, {0, 3}, {3, 0}, {67, 37}}};
  on_devices({"emulated", "cuda"},
             [&](const Device& device) { product.check(compile(product.spec(), device, {.cache = false})); });
}

TEST_CASE("a bundle keeps its run-time sizes") {
  const Device device = Device::open("cpu");
  const Case softmax{"softmax", {"D"}, softmax_at, {{2, 30}, {2, 211}}};
  const Kernel kernel = Kernel::from_bundle(export_bundle(softmax.spec(), device), device);
  softmax.check(kernel);
  REQUIRE(kernel.sizes().size() == 1);
  CHECK(kernel.sizes()[0].name == "D");
  CHECK(kernel.sizes()[0].typical == 30);
}

TEST_CASE("a launch checks what run-time sizes were assumed to be") {
  const Device device = Device::open("cpu");
  Spec spec = program(R"(def f(x: T[N], table: T[8], z: T[N // 2]) -> (y: T[N - 2]) {
                           require N % 2 == 0, "N must be even"
                           y[i] = x[i + 2] + table[i] + z[0]
                         })",
                      {{"x", of({6})}, {"table", of({8})}, {"z", of({3})}});
  spec.dynamic = {"N"};
  const Kernel kernel = compile(spec, device, {.cache = false});
  const std::vector<float> data = ramp(16);
  std::vector<float> y(16);
  const auto launch = [&](int64_t n, int64_t z, int64_t outputs) {
    kernel.launch(device.stream(),
                  {{data.data(), DType::f32, {n}}, {data.data(), DType::f32, {8}}, {data.data(), DType::f32, {z}}},
                  {{y.data(), DType::f32, {outputs}}});
  };
  CHECK_REFUSED(launch(7, 3, 5), "f cannot run at N = 7: N must be even");
  CHECK_REFUSED(launch(0, 0, 0), "the size N - 2 cannot be negative");
  CHECK_REFUSED(launch(12, 6, 10), "table[i] stays inside table only if N <= 10");
  CHECK_REFUSED(launch(8, 3, 6), "z is f32[3], but the kernel was compiled for f32[4] at N = 8");
  CHECK_REFUSED(launch(8, 4, 7), "y is f32[7]");
  CHECK_REFUSED(launch(kernel.sizes()[0].limit + 2, 4, 6), "this kernel's limit is");
  CHECK(y == std::vector<float>(16));
  launch(10, 5, 8);
  CHECK(y[7] == 10 + 8 + 1);
}

TEST_CASE("the workspace follows the sizes, and a short one is refused") {
  const Device device = Device::open("cpu");
  Spec spec = library_op("cumsum", {{"x", of({64})}});
  spec.dynamic = {"D"};
  const Kernel kernel = compile(spec, device, {.cache = false});
  std::vector<float> x(1000), y(1000);
  const Buffer workspace(device, kernel.workspace_bytes());
  CHECK_REFUSED(
      kernel.launch(device.stream(), {{x.data(), DType::f32, {1000}}}, {{y.data(), DType::f32, {1000}}}, workspace),
      "the workspace needs bytes");
}

TEST_CASE("sizes that cannot be run-time values are refused") {
  const auto with = [](Spec spec, const std::string& size) {
    spec.dynamic = {size};
    return emit(spec, {"host"}, Stage::groups);
  };
  CHECK_REFUSED(with(conv_at({1, 5, 5}), "O"), "O cannot be dynamic");
  CHECK_REFUSED(with(conv_at({1, 5, 5}), "H[2]"), "it takes N, C, H, K, R");
  CHECK_REFUSED(with(conv_at({1, 5, 5}), "K"), "at all run-time sizes");
  CHECK_REFUSED(with(program("def f(x: T[N]) -> (y: T[12 // N]) { y[i] = 1 }", {{"x", of({3})}}), "N"),
                "cannot follow run-time sizes");
}

TEST_CASE_FIXTURE(FreshCache, "an op compiles at most 10 kernels for 1,000 lengths") {
  const Device device = Device::open("cpu");
  const Op softmax = Op::library("softmax");
  const std::vector<float> x(3000, 5);
  std::vector<float> y(3000);
  for (int64_t length = 1; length <= 1000; ++length) {
    softmax(device.stream(), {{x.data(), DType::f32, {3, length}}}, {{y.data(), DType::f32, {3, length}}});
    REQUIRE(std::count(y.begin(), y.end(), 1 / static_cast<float>(length)) == 3 * length);
  }
  CHECK(compiled() <= 10);
}

TEST_CASE_FIXTURE(FreshCache, "an op keeps constant the sizes that cannot be run-time values") {
  const Device device = Device::open("cpu");
  const Op shrink = Op::define("def f(x: T[N]) -> (y: T[100 // N]) { y[i] = x[N - 1] }");
  const std::vector<float> x = ramp(10);
  std::vector<float> y(100);
  for (int64_t size = 1; size <= 10; ++size) {
    shrink(device.stream(), {{x.data(), DType::f32, {size}}}, {{y.data(), DType::f32, {100 / size}}});
    CHECK(y[100 / size - 1] == x[size - 1]);
  }
}

}  // namespace
}  // namespace kiln::testing
