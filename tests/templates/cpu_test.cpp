// What only a CPU's schedules do: blocked products, cells without masks, streamed stores and kept rows.

#include <doctest/doctest.h>
#include <oneapi/tbb/task_arena.h>

#include <cmath>
#include <numeric>

#include "kiln/kiln.hpp"
#include "tests/devices.h"

namespace kiln {
namespace {

using Types = std::map<std::string, std::string>;

Spec operation(const std::string& op, const Params& params, const Types& types, const Knobs& knobs = {}) {
  Spec spec{.op = op, .params = params, .schedule = {.knobs = knobs}};
  for (const auto& [name, type] : types) spec.tensors[name] = TensorSpec::parse(type);
  return spec;
}

Spec channels_last(Spec spec, std::initializer_list<const char*> tensors) {
  for (const char* name : tensors) spec.tensors[name].order = {0, 2, 3, 1};
  return spec;
}

/// The default schedule is `expected`'s, has `text` in its source, and gives the interpreter's results.
void check_default(const std::string& expected, const Spec& spec, const std::string& text = "",
                   std::initializer_list<std::string> devices = {"cpu"}) {
  INFO(spec.json());
  testing::on_devices(devices, [&](const Device& device) {
    if (device.info().is_gpu) return;
    CHECK(candidate_schedules(spec, device).back().front().template_name == expected);
    CHECK(compile(spec, device).source().contains(text));
    for (const Accuracy& accuracy : check(spec, device)) CHECK_MESSAGE(accuracy.passed(), "off by ", accuracy.error);
  });
}

TEST_CASE("a blocked product has tails on every axis, in every real type and at any vector width") {
  const Knobs small = {{"rows", 12}, {"columns", 16}, {"depth", 8}};
  for (const auto& [type, width] : {std::pair{"f32", 1}, {"f32", 8}, {"bf16", 16}, {"f64", 4}}) {
    Knobs knobs = small;
    knobs.insert({{"vector_width", width}, {"pack", width / 8 % 2}});
    const std::string name = type;
    check_default("blocked", operation("matmul", {{"act", "relu"}},
                                       {{"a", name + "[2,29,23]"}, {"b", name + "[2,23,37]"}}, knobs));
  }
}

TEST_CASE("a blocked deconvolution skips the taps that a phase lacks, in either layout") {
  const Spec spec = operation("deconv", {{"stride", std::vector{2, 3}}, {"pad", 1}, {"out_pad", 1}, {"groups", 2}},
                              {{"x", "f32[2,10,5,9]"}, {"w", "f32[10,9,3,2]"}, {"bias", "f32[18]"}});
  check_default("blocked", spec, "", {"cpu", "opencl"});
  check_default("blocked", channels_last(spec, {"x", "y"}));
}

TEST_CASE("a blocked convolution follows strides and dilations") {
  check_default("blocked", operation("conv", {{"stride", 2}, {"pad", 3}, {"dilation", std::vector{1, 2}}},
                                     {{"x", "f16[2,3,13,18]"}, {"w", "f16[17,3,5,3]"}}, {{"rows", 24}, {"depth", 16}}));
}

TEST_CASE("a blocked convolution of narrow groups writes its blocks in order") {
  const Spec spec = operation("conv", {{"groups", 5}, {"pad", 1}}, {{"x", "f32[2,40,9,11]"}, {"w", "f32[40,8,3,3]"}});
  check_default("blocked", channels_last(spec, {"x", "y"}), "Write the block's results");
}

TEST_CASE("a NaN stays out of the sums that a condition on the output leaves empty") {
  Spec spec = operation("", {}, {{"a", "f32[8,8]"}, {"b", "f32[8,16]"}});
  spec.source = "def f(a: T[M, K], b: T[K, N]) -> (y: T[M, N]) { y[m, n] = sum(k where n < 9: a[m, k] * b[k, n]) }";
  std::vector<float> data(std::size_t{8} * 16, NAN);
  std::vector<float> y(data.size(), -1);
  run_from_host(compile(spec, Device::open("cpu")),
                {{data.data(), DType::f32, {8, 8}}, {data.data(), DType::f32, {8, 16}}},
                {{y.data(), DType::f32, {8, 16}}});
  for (std::size_t place = 0; place < y.size(); ++place) CHECK((place % 16 < 9 ? std::isnan(y[place]) : y[place] == 0));
}

TEST_CASE("a product of small integers is blocked in a real type that keeps it exact") {
  Spec spec = operation("", {}, {{"a", "i8[13,300]"}, {"b", "u8[300,17]"}});
  spec.source = "def f(a: i8[M, K], b: u8[K, N]) -> (y: i64[M, N]) { y[m, n] = sum(k: (a[m, k] - 3) * b[k, n]) }";
  check_default("blocked", spec, "float patch");

  constexpr std::int64_t kDepth = 1001;
  spec = operation("", {}, {{"a", "u8[8,1001]"}, {"b", "u8[1001,8]"}});
  spec.source = "def f(a: u8[M, K], b: u8[K, N]) -> (y: i64[M, N]) { y[m, n] = sum(k: a[m, k] * b[k, n]) }";
  check_default("blocked", spec, "double patch");
  std::vector<std::uint8_t> largest(8 * kDepth, 255);
  std::vector<std::int64_t> y(64);
  run_from_host(compile(spec, Device::open("cpu")),
                {{largest.data(), DType::u8, {8, kDepth}}, {largest.data(), DType::u8, {kDepth, 8}}},
                {{y.data(), DType::i64, {8, 8}}});
  CHECK(y == std::vector<std::int64_t>(64, kDepth * 255 * 255));
}

TEST_CASE("blocked weight gradients split their long sums") {
  const Types types = {{"x", "f64[3,3,11,9]"}, {"dy", "f64[3,10,11,9]"}};
  const Params params = {{"filter", std::vector{3, 3}}, {"pad", 1}};
  const Knobs knobs = {{"splits", 4}, {"depth", 40}};
  check_default("blocked", operation("conv_weight_grad", params, types, knobs), "parts");
  check_default("blocked", channels_last(operation("conv_weight_grad", params, types, knobs), {"x", "dy", "dw"}));
  check_default("blocked", operation("deconv_weight_grad", {{"filter", std::vector{4, 4}}, {"stride", 2}, {"pad", 1}},
                                     {{"x", "f32[2,9,5,6]"}, {"dy", "f32[2,2,10,12]"}}));
}

TEST_CASE("the terms of a blocked sum may be any function of two elements") {
  Spec spec = operation("", {}, {{"a", "f32[13,19]"}, {"b", "f32[21,19]"}}, {{"depth", 8}});
  spec.source = "def f(a: T[M, D], b: T[N, D]) -> (y: T[M, N]) { y[m, n] = sum(d: 1 + abs(2 * a[m, d] - b[n, d])) }";
  check_default("blocked", spec);
}

TEST_CASE("a padded window over a broadcast input may lie inside another reduction") {
  Spec spec = operation("", {}, {{"x", "f32[2,231,17]"}, {"w", "f32[2,231,3]"}});
  spec.source = R"(def f(x: T[B, M, N], w: T[B, M, R]) -> (y: T[B]) {
    y[b] = max(m, o < 16: sum(i, r where o == i + 2 * r - 3: x[b, m, i] * w[b, m, r]))
  })";
  spec.tensors["x"].strides = {231, 1, 0};
  for (const Accuracy& accuracy : check(spec, Device::open("cpu"))) CHECK(accuracy.passed());
}

TEST_CASE("a row of exponentials is computed once") {
  check_default("rows", operation("softmax", {}, {{"x", "f32[3,203]"}}), "terms[", {"cpu", "opencl"});
}

TEST_CASE("the moments of rows that lie side by side count only the terms that pass") {
  Spec spec = operation("", {}, {{"x", "f32[3,500,7]"}});
  spec.source = "def f(x: T[A, M, N]) -> (y: T[A, N]) { y[a, n] = var(m where x[a, m, n] > 0: x[a, m, n]) }";
  check_default("reduce", spec);
}

TEST_CASE("short rows each take a lane") {
  check_default("rows", operation("softmax", {}, {{"x", "f32[203,10]"}}), "column1_", {"cpu", "opencl"});
  check_default("rows", operation("layer_norm", {}, {{"x", "f16[5,41,27]"}, {"scale", "f32[27]"}}), "column1_");
}

TEST_CASE("long rows that lie side by side are reduced first, and then spread by a map") {
  Spec spec = channels_last(operation("mvn", {}, {{"x", "f32[2,35,33,33]"}, {"shift", "f32[35]"}}), {"x", "y"});
  check_default("columns", spec, "of_row", {"cpu", "opencl"});
  spec.tensors["y"] = {.same_as = "x"};
  check_default("columns", spec);
}

TEST_CASE("a window reads a copy of a filter that lies across its output") {
  const Spec spec = operation("conv", {{"groups", 19}, {"pad", 1}}, {{"x", "f32[2,19,9,11]"}, {"w", "f32[19,1,3,3]"}});
  check_default("window", channels_last(spec, {"x", "y"}), "repacked_w");
}

TEST_CASE("a transposition stays in registers") {
  Spec spec = operation("activation", {{"act", "negative"}}, {{"x", "f32[45,70]"}});
  spec.tensors["x"].order = {1, 0};
  check_default("map", spec, "__builtin_shufflevector", {"cpu", "opencl"});
}

TEST_CASE("a large transposition goes through a buffer, but not the part that a guard rules out") {
  Spec spec = operation("activation", {{"act", "negative"}}, {{"x", "f16[3,301,203]"}});
  spec.tensors["x"].order = {0, 2, 1};
  check_default("map", spec, "turned_x", {"cpu", "opencl"});
  spec.op = "matrix_band";
  spec.params = {{"lower", 20}, {"upper", 150}};
  check_default("map", spec, "turned_x");
}

TEST_CASE("a large output is streamed from any address, row by row") {
  constexpr std::int64_t kRows = 1600;
  constexpr std::int64_t kColumns = 1001;
  Spec spec = operation("matrix_band", {{"lower", 300}}, {{"x", "f32[1600,1001]"}}, {{"stores", 2}});
  spec.tensors["y"].offset = 3;
  std::vector<float> x(kRows * kColumns);
  std::iota(x.begin(), x.end(), 1.0F);
  std::vector<float> expected = x;
  for (std::int64_t row = 301; row < kRows; ++row)
    std::fill_n(&expected[row * kColumns], std::min(row - 300, kColumns), 0);
  testing::on_devices({"cpu", "opencl"}, [&](const Device& device) {
    const Kernel kernel = compile(spec, device);
    CHECK((kernel.source().contains("nontemporal")) == !device.info().is_gpu);
    std::vector<float> y(x.size(), -1);
    run_from_host(kernel, {{x.data(), DType::f32, {kRows, kColumns}}}, {{y.data(), DType::f32, {kRows, kColumns}}});
    CHECK(y == expected);
  });
}

TEST_CASE("the number of threads does not change the bits") {
  const Kernel kernel =
      compile(operation("matmul", {}, {{"a", "f32[16,9000]"}, {"b", "f32[9000,16]"}}), Device::open("cpu"));
  std::vector<float> data(std::size_t{16} * 9000);
  for (std::size_t place = 0; place < data.size(); ++place) data[place] = std::sin(static_cast<float>(place));
  const auto result = [&](int threads) {
    std::vector<float> y(std::size_t{16} * 16);
    tbb::task_arena(threads).execute([&] {
      run_from_host(kernel, {{data.data(), DType::f32, {16, 9000}}, {data.data(), DType::f32, {9000, 16}}},
                    {{y.data(), DType::f32, {16, 16}}});
    });
    return y;
  };
  CHECK(result(1) == result(tbb::this_task_arena::max_concurrency()));
}

}  // namespace
}  // namespace kiln
