// Every template's schedules, against the reference interpreter.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kiln/kiln.hpp"
#include "tests/devices.h"

namespace kiln {
namespace {

/// `spec` is the inside of a JSON object.
Spec spec_of(const std::string& spec) { return Spec::parse("{" + spec + "}"); }

std::string describe(const Schedule& schedule) {
  std::string text = schedule.template_name;
  for (const auto& [knob, value] : schedule.knobs) text += " " + knob + "=" + std::to_string(value);
  return text;
}

void check_accuracy(const Spec& spec, const Device& device) {
  for (const Accuracy& accuracy : check(spec, device))
    CHECK_MESSAGE(accuracy.passed(), accuracy.output, " is off by ", accuracy.error);
}

/// The program is one group, whose default on a GPU is `expected`. Checks that schedule, and others from all over the
/// list: more of them on the devices that compile quickly.
void check_schedules(const std::string& expected, const std::string& text) {
  testing::on_devices({"cpu", "emulated", "cuda"}, [&](const Device& device) {
    Spec spec = spec_of(text);
    const std::vector<std::vector<Schedule>> groups = candidate_schedules(spec, device);
    REQUIRE(groups.size() == 1);
    const std::vector<Schedule>& schedules = groups[0];
    if (device.info().id != "cpu") CHECK(schedules[0].template_name == expected);
    const std::size_t count = std::min<std::size_t>(schedules.size(), device.info().kind == DeviceKind::cuda ? 8 : 2);
    for (std::size_t i = 0; i < count; ++i) {
      spec.group_schedules = {schedules[i * schedules.size() / count]};
      INFO(describe(spec.group_schedules[0]));
      check_accuracy(spec, device);
    }
  });
}

TEST_CASE("a map keeps its vectors on a cropped view of odd size") {
  check_schedules("map", R"("op": "activation", "params": {"act": "relu"}, "tensors": {
      "x": {"dtype": "f16", "shape": [3, 17, 101], "strides": [2000, 104, 1], "offset": 3}, "y": {"offset": 1}})");
}

TEST_CASE("a map reads reversed and stepped views, and leaves the gaps of its output") {
  check_schedules("map", R"("op": "activation", "params": {"act": "square"}, "tensors": {
      "x": {"dtype": "f32", "shape": [19, 44], "strides": [200, -2]}, "y": {"strides": [50, 1]}})");
}

TEST_CASE("a map transposes in registers and in local memory") {
  for (const std::string knobs : {R"("route": 1, "patch": 4)", R"("route": 2, "patch": 1, "tile": 8)"}) {
    check_schedules(
        "map",
        R"("source": "def f(a: T[B, M, N], b: T[B, N, M]) -> (y: T[B, M, N]) { y[k, i, j] = a[k, i, j] - b[k, j, i] }",
        "tensors": {"a": {"dtype": "f32", "shape": [2, 67, 44]}, "b": {"dtype": "f32", "shape": [2, 44, 67]}},
        "schedule": {)" +
            knobs + "}");
  }
}

TEST_CASE("a map separates interleaved channels") {
  check_schedules("map",
                  R"("source": "def f(x: u8[H, W, C]) -> (y: f32[C, H, W]) { y[c, h, w] = x[h, w, c] / 255 + c }",
      "tensors": {"x": {"dtype": "u8", "shape": [21, 36, 3]}})");
}

TEST_CASE("a map skips loads outside a band") {
  check_schedules("map", R"("op": "matrix_band", "params": {"lower": 2, "upper": 5},
      "tensors": {"x": {"dtype": "f64", "shape": [3, 31, 33]}})");
}

TEST_CASE("a map gathers by subscripts that are data") {
  check_schedules("map", R"("source": "def f(t: T[V], ids: i32[N]) -> (y: T[N]) { y[i] = t[clamp(ids[i], 0, V - 1)] }",
      "tensors": {"t": {"dtype": "f32", "shape": [9]}, "ids": {"dtype": "i32", "shape": [203]}})");
}

TEST_CASE("a map can have a single point") {
  check_schedules(
      "map",
      R"("source": "def f(x: T[]) -> (y: T[]) { y[] = x[] + 1 }", "tensors": {"x": {"dtype": "f32", "shape": []}})");
}

TEST_CASE("a window covers all the phases of a deconvolution") {
  check_schedules("window",
                  R"("op": "deconv", "params": {"stride": [3, 2], "pad": 1, "groups": 4, "act": "relu"}, "tensors": {
      "x": {"dtype": "f32", "shape": [2, 4, 9, 12]}, "w": {"dtype": "f32", "shape": [4, 1, 4, 3]},
      "bias": {"dtype": "f32", "shape": [4]}})");
}

TEST_CASE("a window pools channels-last data, and ignores the padding") {
  check_schedules("window", R"("op": "max_pool", "params": {"filter": [3, 3], "stride": 2, "pad": 1}, "tensors": {
      "x": {"dtype": "f16", "shape": [2, 24, 11, 9], "order": [0, 2, 3, 1]}, "y": {"order": [0, 2, 3, 1]}})");
}

TEST_CASE("a window computes both halves of a separable filter, and repeats the edges") {
  for (const std::string shape : {"[13, 24, 1]", "[9, 3, 1]", "[7, 21, 3]"}) {
    check_schedules("window", R"("source": "def f(x: T[H, W, C], g: T[5]) -> (y: T[H, W, C]) {)"
                              R"( rows[h, w < W, c] = sum(r: g[r] * x[h, clamp(w + r - 2, 0, W - 1), c]))"
                              R"( y[h, w, c] = sum(r: g[r] * rows[clamp(h + r - 2, 0, H - 1), w, c]) }",
        "tensors": {"g": {"dtype": "f32", "shape": [5]}, "x": {"dtype": "f32", "shape": )" +
                                  shape + "}}");
  }
}

TEST_CASE("a window shares the lines of a sliding box") {
  check_schedules("window", R"("op": "max_pool", "params": {"filter": [3, 2, 3], "stride": 1, "pad": 1},
      "tensors": {"x": {"dtype": "f16", "shape": [1, 2, 5, 6, 12]}})");
}

TEST_CASE("a map loads the taps of a stencil that is written out together") {
  check_schedules("map", R"("source": "def f(x: T[H, W]) -> (y: T[H, W]) { y[i, j] = x[i, j] * 2)"
                         R"( - (if j < W - 3 then x[i, j + 3] else 1) + x[i, max(j - 1, 0)] }",
      "tensors": {"x": {"dtype": "f32", "shape": [5, 28]}})");
}

TEST_CASE("a few long sums are shared among threads, even where they read the same data") {
  check_schedules("reduce", R"("source": "def f(a: T[M, 3], b: T[N, 3]) -> (y: T[M]) {)"
                            R"( y[m] = min(n: sum(k: (a[m, k] - b[n, k]) ** 2)) }",
      "tensors": {"a": {"dtype": "f32", "shape": [333, 3]}, "b": {"dtype": "f32", "shape": [300, 3]}})");
}

TEST_CASE("a reduction is split along columns") {
  check_schedules("reduce", R"("source": "def f(x: T[M, N]) -> (y: T[N]) { y[n] = sum(m: x[m, n]) }",
      "tensors": {"x": {"dtype": "f32", "shape": [3001, 20]}})");
}

TEST_CASE("a reduction over a whole tensor finds the first best position") {
  check_schedules("reduce", R"("source": "def f(x: T[N]) -> (y: i64[]) { y[] = argmax(i where i % 3 > 0: x[i]) }",
      "tensors": {"x": {"dtype": "i8", "shape": [70001]}})");
}

TEST_CASE("a reduction over a middle axis counts only the terms that pass") {
  check_schedules(
      "reduce",
      R"("source": "def f(x: T[A, M, N]) -> (y: T[A, N]) { y[a, n] = var(m where x[a, m, n] > 0: x[a, m, n]) }",
      "tensors": {"x": {"dtype": "f32", "shape": [3, 500, 7]}})");
}

TEST_CASE("a sum of exponentials is rescaled as its maximum grows, whatever is infinite or absent") {
  // Row 0 has no terms, row 1 only minus infinity, and row 2 one infinity. Most terms of the others are minus infinity.
  check_schedules(
      "reduce", R"("source": "def f(x: T[M, N]) -> (y: T[M], top: T[M]) { )"
                R"(t[m, n] = if m == 2 and n == 77 then inf else if m == 1 or n % 97 > 0 then -inf else 9 * x[m, n] )"
                R"(top[m] = max(n where n < 200 * m: t[m, n]) y[m] = sum(n where n < 200 * m: exp(t[m, n] - top[m])) }",
      "tensors": {"x": {"dtype": "f32", "shape": [7, 1203]}})");
}

TEST_CASE("a depthwise weight gradient holds all its taps") {
  check_schedules("reduce",
                  R"("op": "conv_weight_grad", "params": {"filter": [3, 3], "pad": 1, "groups": 5}, "tensors": {
      "x": {"dtype": "f32", "shape": [4, 5, 12, 20]}, "dy": {"dtype": "f32", "shape": [4, 5, 12, 20]}})");
}

TEST_CASE("rows of odd length are normalized") {
  for (const std::string shape : {"[5, 7, 7, 7]", "[1, 3, 201, 103]"}) {
    check_schedules("rows", R"("op": "mvn", "tensors": {"x": {"dtype": "f32", "shape": )" + shape + "}}");
  }
}

TEST_CASE("rows run across the channels of channels-last data") {
  check_schedules("rows", R"("op": "mvn", "tensors": {
      "x": {"dtype": "f16", "shape": [2, 24, 30, 31], "order": [0, 2, 3, 1]}, "y": {"order": [0, 2, 3, 1]}})");
}

TEST_CASE("a thread holds all the channels of a group in channels-last data") {
  check_schedules("rows", R"("op": "group_norm", "params": {"groups": 4}, "tensors": {
      "x": {"dtype": "f16", "shape": [2, 40, 9, 11], "order": [0, 2, 3, 1]}, "y": {"order": [0, 2, 3, 1]}})");
}

TEST_CASE("rows that are gathered from a table are normalized in one group") {
  check_schedules("rows", R"("source": "def f(ids: i32[N], t: T[V, D], p: T[D]) -> (y: T[N, D]) { )"
                          R"(h[n, d] = t[clamp(ids[n], 0, V - 1), d] + p[d]  y[n, d] = h[n, d] - mean(k: h[n, k]) }",
      "tensors": {"ids": {"dtype": "i32", "shape": [19]}, "t": {"dtype": "f32", "shape": [9, 52]},
      "p": {"dtype": "f32", "shape": [52]}})");
}

TEST_CASE("local memory holds only the part of a row that its guards need") {
  check_schedules("rows", R"("source": "def f(x: T[M, N]) -> (y: T[M, N]) { )"
                          R"(y[i, j] = if j <= 9 * i then x[i, j] - mean(k where k <= 9 * i: x[i, k]) else 0 }",
      "schedule": {"route": 2, "items": 1, "team": 4}, "tensors": {"x": {"dtype": "f32", "shape": [13, 100]}})");
}

TEST_CASE("a team deals the lanes of channels-last rows to its members") {
  for (const std::string parts : {"1", "3"}) {
    check_schedules(
        "rows", R"("op": "mvn", "schedule": {"vector_width": 4, "threads": 48, "team": 16, "parts": )" + parts + R"(},
        "tensors": {"x": {"dtype": "f32", "shape": [2, 20, 17, 13], "order": [0, 2, 3, 1]}, "y": {"order": [0, 2, 3, 1]}})");
  }
}

TEST_CASE("a team takes several short rows at a time") {
  check_schedules("rows", R"("op": "softmax", "schedule": {"vector_width": 4, "team": 4, "items": 3},
      "tensors": {"x": {"dtype": "f32", "shape": [301, 10]}})");
}

TEST_CASE("only 16-bit results without cancellation get rough exponentials") {
  const auto is_rough = [](const std::string& type, const std::string& act) {
    const Spec spec = spec_of(R"("op": "activation", "params": {"act": ")" + act +
                              R"("}, "tensors": {"x": {"dtype": ")" + type + R"(", "shape": [64]}})");
    return emit(spec, {"ptx"}, Stage::opencl).contains("rough_");
  };
  for (const char* act : {"sigmoid", "gelu", "softplus"}) CHECK(is_rough("bf16", act));
  CHECK_FALSE(is_rough("f32", "sigmoid"));
  for (const char* act : {"v => exp(v) - 1", "v => exp(exp(v))", "v => if exp(v) > 2 then 1 else v", "v => exp(v) + v"})
    CHECK_FALSE_MESSAGE(is_rough("f16", act), act);
}

TEST_CASE("rough exponentials stay within 1 ulp at every 16-bit argument") {
  constexpr std::int64_t kCount = 65536;
  std::vector<std::uint16_t> all(kCount);
  std::iota(all.begin(), all.end(), 0);
  testing::on_devices({"emulated", "cuda"}, [&](const Device& device) {
    for (const DType type : {DType::f16, DType::bf16}) {
      Spec spec{.source = "def f(x: T[N]) -> (y: T[N], z: T[N]) { y[i] = exp(x[i])  z[i] = erfc(x[i]) }"};
      spec.tensors["x"] = {.dtype = type, .shape = {{kCount}}};
      const auto view = [&](const std::vector<std::uint16_t>& bits) { return TensorView(bits.data(), type, {kCount}); };
      std::vector results(2, all);
      run_from_host(compile(spec, device), {view(all)}, {view(results[0]), view(results[1])});
      const std::vector<std::vector<double>> exact = reference(spec, {view(all)});
      for (std::size_t output = 0; output < results.size(); ++output) {
        std::vector<std::uint16_t> expected(kCount);
        copy_elements(view(expected), {exact[output].data(), DType::f64, {kCount}});
        int worst = 0;
        for (std::int64_t i = 0; i < kCount; ++i) {
          if (!std::isnan(exact[output][i])) worst = std::max(worst, std::abs(results[output][i] - expected[i]));
        }
        CHECK(worst <= 1);
      }
    }
  });
}

TEST_CASE("rows with two stages are split among work-groups, in place") {
  check_schedules("rows", R"("op": "softmax", "schedule": {"parts": 5}, "tensors": {
      "x": {"dtype": "f32", "shape": [3, 9001]}, "y": {"same_as": "x"}})");
}

TEST_CASE("a resident grid overlaps rows, also in place and with two stages") {
  testing::on_devices({"cuda"}, [](const Device& device) {
    for (const std::string op : {"mvn", "softmax"}) {
      check_accuracy(spec_of(R"("op": ")" + op + R"(", "schedule": {"exchange": 2, "route": 2, "parts": 40,
          "threads": 32, "team": 32, "items": 2, "vector_width": 1},
          "tensors": {"x": {"dtype": "f32", "shape": [1, 131, 1, 2551]}, "y": {"same_as": "x"}})"),
                     device);
    }
  });
}

std::string norm_gradient(const std::string& op, const std::string& shape, int channels, const std::string& more) {
  const std::string vector = R"({"dtype": "f32", "shape": [)" + std::to_string(channels) + "]}";
  return R"("op": ")" + op + R"(", "grad": ["x", "scale", "shift"], )" + more +
         R"("tensors": {"x": {"dtype": "f32", "shape": )" + shape + R"(}, "scale": )" + vector + R"(, "shift": )" +
         vector + "}";
}

TEST_CASE("a work-group sums columns while it loops over rows") {
  check_schedules("totals",
                  norm_gradient("layer_norm", "[1201, 12]", 12, R"("schedule": {"threads": 8, "team": 4}, )"));
}

TEST_CASE("the bands of a row are summed, also where it is split among work-groups") {
  for (const std::string knob : {R"("parts": 2)", R"("route": 2, "parts": 1, "items": 2)"}) {
    check_schedules(
        "totals", norm_gradient("group_norm", "[2, 12, 5, 28]", 12,
                                R"("params": {"groups": 2}, "schedule": {"threads": 16, "team": 16, )" + knob + "}, "));
  }
}

TEST_CASE("a pointwise group finds the extremes of its columns on the way") {
  check_schedules("totals", R"("source": "def f(x: T[M, N]) -> (y: T[M, N], top: T[N]) { )"
                            R"(y[m, n] = 2 * x[m, n]  top[n] = max(m where m != n: x[m, n]) }",
      "tensors": {"x": {"dtype": "f32", "shape": [301, 20]}})");
}

TEST_CASE("totals run afterwards under a template that does not make them") {
  check_schedules("rows", norm_gradient("layer_norm", "[9, 40]", 40, R"("schedule": {"template": "rows"}, )"));
}

TEST_CASE("the map template runs a group of rows too") {
  check_schedules(
      "map",
      R"("op": "softmax", "schedule": {"template": "map"}, "tensors": {"x": {"dtype": "f32", "shape": [6, 37]}})");
}

TEST_CASE("impossible knobs are refused") {
  const Device device = Device::open("cpu");
  const std::string program = R"("op": "activation", "tensors": {"x": {"dtype": "f32", "shape": [64]}}, "schedule": )";
  CHECK_REFUSED(compile(spec_of(program + R"({"vector_width": 3})"), device), "1, 2, 4, 8 or 16");
  CHECK_REFUSED(compile(spec_of(program + R"({"items": 0})"), device), "items must be from 1");
  CHECK_REFUSED(compile(spec_of(program + R"({"template": "rows"})"), device), "the rows template cannot compute y");
}

}  // namespace
}  // namespace kiln
