#include "compiler/language/library.h"

#include <algorithm>
#include <numbers>

#include "tests/language/interpret.h"

namespace kiln::language::testing {
namespace {

using enum DType;

Values activate(const std::string& act, const Values& x, bool derivative = false, DType dtype = f32) {
  return run("activation", {{"x", vector(x, dtype)}}, {{"act", act}, {"derivative", derivative ? "true" : "false"}});
}

using Real = long double;
Real logistic(Real x) { return 1 / (1 + std::exp(-x)); }

/// The definitions, as mathematics writes them.
const std::pair<const char*, Real (*)(Real)> kFunctions[] = {
    {"identity", [](Real x) { return x; }},
    {"negative", [](Real x) { return -x; }},
    {"square", [](Real x) { return x * x; }},
    {"relu", [](Real x) { return std::max<Real>(x, 0); }},
    {"leaky_relu", [](Real x) { return x > 0 ? x : x / 100; }},
    {"elu", [](Real x) { return x > 0 ? x : std::exp(x) - 1; }},
    {"selu", [](Real x) { return 1.0507009873554805L * (x > 0 ? x : 1.6732632423543772L * (std::exp(x) - 1)); }},
    {"sigmoid", logistic},
    {"softplus", [](Real x) { return std::log1p(std::exp(x)); }},
    {"softsign", [](Real x) { return x / (1 + std::abs(x)); }},
    {"silu", [](Real x) { return x * logistic(x); }},
    {"mish", [](Real x) { return x * std::tanh(std::log1p(std::exp(x))); }},
    {"hard_sigmoid", [](Real x) { return std::clamp<Real>(x / 6 + 0.5, 0, 1); }},
    {"hard_swish", [](Real x) { return x * std::clamp<Real>(x / 6 + 0.5, 0, 1); }},
    {"gelu", [](Real x) { return x * (1 + std::erf(x / std::sqrt(2.0L))) / 2; }},
    {"gelu_tanh",
     [](Real x) { return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715L * x * x * x))) / 2; }},
    {"quick_gelu", [](Real x) { return x * logistic(1.702L * x); }},
    {"gaussian", [](Real x) { return std::exp(-x * x); }},
    {"fast_gaussian", [](Real x) { return 1 / (1 + x * x); }},
    {"fast_tanh", [](Real x) { return x / std::sqrt(1 + x * x); }},
    {"gatu", [](Real x) { return std::tanh(x * x * x); }},
    {"gasu", [](Real x) { return x * x * x / (1 + std::abs(x * x * x)); }},
    {"v => linear(v, 2, 3)", [](Real x) { return 2 * x + 3; }},
    {"logical_not", [](Real x) -> Real { return x == 0; }},
};

TEST_CASE("each scalar function equals its definition") {
  const Values points = {-25, -4, -1.5, -0.25, 0, 0.125, 1, 2.5, 7, 25};
  for (const auto& [name, definition] : kFunctions) {
    INFO(std::string(name));
    Values expected;
    for (const double x : points) expected.push_back(static_cast<double>(definition(x)));
    check_close(activate(name, points, false, f64), expected, 1e-14, 1e-3);
  }
}

TEST_CASE("each derivative matches finite differences") {
  std::vector<std::string> names = {"abs",           "sqrt",
                                    "rsqrt",         "cbrt",
                                    "exp",           "exp2",
                                    "expm1",         "log",
                                    "log2",          "log10",
                                    "log1p",         "sin",
                                    "cos",           "tan",
                                    "asin",          "acos",
                                    "atan",          "sinh",
                                    "cosh",          "tanh",
                                    "erf",           "erfc",
                                    "floor",         "v => 2 ** v",
                                    "v => v ** 2.5", "v => atan2(v, 1 - v)",
                                    "v => 7 % v",    "v => 3 / v"};
  for (const auto& [name, definition] : kFunctions) names.emplace_back(name);
  constexpr double kStep = 1e-6;
  for (const std::string& name : names) {
    INFO(name);
    for (const double x : {-4.3, -0.6, 0.3, 0.9, 2.2, 5.1}) {
      const Values near = activate(name, {x - kStep, x + kStep}, false, f64);
      if (std::isnan(near[0])) continue;
      check_close(activate(name, {x}, true, f64), {(near[1] - near[0]) / (2 * kStep)}, 1e-7, 1);
    }
  }
}

TEST_CASE("functions and derivatives stay finite at the ends of the range") {
  const Values extremes = {-1.7e308, -1e200, -800, 800, 1e200, 1.7e308};
  for (const auto& [name, definition] : kFunctions) {
    INFO(std::string(name));
    for (const double value : activate(name, extremes, false, f64)) CHECK(!std::isnan(value));
    if (std::string(name) == "square") continue;
    for (const double slope : activate(name, extremes, true, f64)) CHECK(std::isfinite(slope));
  }
}

TEST_CASE("activation has its known values") {
  check_close(activate("softplus", {100}), {100});
  check_close(activate("gelu", {10.6}), {10.6});
  check_close(activate("sinh", {89}), {2.2448e38}, 1e-4);
  check_close(activate("sigmoid", {-100}, true), {0}, 1e-40, 1);
  check_close(activate("tanh", {1e-6}), {1e-6});
  check_close(activate("cos", {1e6}), {0.93675}, 1e-5);
  check_close(activate("fast_tanh", {2e19}), {1});
  check_close(activate("gasu", {1e13}), {1});
  check_close(activate("gatu", {2e19}, true), {0});
  check_close(activate("relu", {kNaN, -1}), {kNaN, 0});
  check_close(activate("relu", {0}, true), {0});
}

TEST_CASE("mvn has its known values") {
  const Inputs pair = {{"x", {{1, 1, 2}, {0, 2}}}};
  check_close(run("mvn", pair, {{"eps", "1"}}), {-0.5, 0.5});
  check_close(run("mvn", pair, {{"eps", "1"}, {"eps_inside", "true"}}), {-0.70711, 0.70711}, 1e-5);
  check_close(run("mvn", {{"x", {{1, 1, 4}, {40000, 40001, 40002, 40003}}}}), {-1.34164, -0.44721, 0.44721, 1.34164},
              1e-5);
  CHECK(run("mvn", {{"x", {{1, 1, 7}, Values(7, 0.1)}}, {"shift", vector({-3})}}, {{"act", "abs"}}) == Values(7, 3));
}

TEST_CASE("mvn takes its moments over the axes asked for") {
  const Inputs inputs = {{"x", {{2, 2, 1}}}};
  CHECK(run("mvn", inputs, {{"variance", "false"}, {"across_channels", "true"}}) == Values{-0.5, 0.5, -0.5, 0.5});
  CHECK(run("mvn", inputs, {{"variance", "false"}, {"across_batch", "true"}}) == Values{-1, -1, 1, 1});
}

TEST_CASE("the convolutions have their known values") {
  const Input x = {{1, 1, 3}, {1, 2, 3}};
  const Input w = {{1, 1, 3}, {1, 10, 100}};
  for (const char* op : {"deconv", "deconv_oi"}) {
    CHECK(run(op, {{"x", x}, {"w", w}}, {{"stride", "2"}}) == Values{1, 10, 102, 20, 203, 30, 300});
  }
  CHECK(run("deconv", {{"x", x}, {"w", w}}, {{"stride", "3"}, {"dilation", "2"}, {"pad", "2"}, {"out_pad", "3"}}) ==
        Values{10, 2, 100, 20, 3, 200, 30, 0, 300, 0});
  CHECK(run("conv", {{"x", x}, {"w", w}}, {{"pad", "1"}}) == Values{210, 321, 32});
  CHECK(run("deconv_weight_grad", {{"x", x}, {"dy", w}}, {{"filter", "[3]"}, {"pad", "1"}}) == Values{32, 321, 210});
  CHECK(run("conv_weight_grad", {{"x", x}, {"dy", w}}, {{"filter", "3"}, {"pad", "1"}}) == Values{210, 321, 32});
}

TEST_CASE("matrix_band zeroes what is outside, NaN included") {
  const Inputs inputs = {{"x", {{3, 3}, {1, kNaN, 3, 4, 5, 6, 7, 8, 9}}}};
  CHECK(run("matrix_band", inputs, {{"lower", "1"}, {"upper", "0"}}) == Values{1, 0, 0, 4, 5, 0, 0, 8, 9});
  CHECK(run("matrix_band", inputs, {{"lower", "9223372036854775807"}, {"upper", "0"}}) ==
        Values{1, 0, 0, 4, 5, 0, 7, 8, 9});
  CHECK(run("matrix_band", {{"x", {{2, 2}, Values(4, 1), boolean}}}, {{"lower", "0"}}) == Values{1, 1, 0, 1});
}

TEST_CASE("masks and ids out of range show in the result") {
  CHECK(run("softmax", {{"x", vector({1, -kInf, 1})}}) == Values{0.5, 0, 0.5});
  check_close(run("max_pool", {{"x", {{1, 1, 4}, {1, kNaN, -3, -2}}}}, {{"filter", "2"}}), {kNaN, -2});
  check_close(run("embedding", {{"ids", vector({1, 2, -1}, i64)}, {"table", {{2, 1}}}}), {1, kNaN, kNaN});
}

TEST_CASE("every entry of the library has a comment, and a def its signature") {
  for (const LibraryEntry& entry : library_entries()) {
    CHECK_MESSAGE(!entry.comment.empty(), entry.name);
    CHECK(entry.source.starts_with((entry.is_def ? "def " : "fn ") + entry.name));
  }
  const Signature deconv = signature("", "", "deconv");
  CHECK(deconv.inputs[1].name == "w");
  CHECK((!deconv.inputs[1].optional && deconv.inputs[2].optional));
  CHECK(deconv.outputs == std::vector<std::string>{"y"});
  CHECK(deconv.parameters[2].default_value == "pad");
}

}  // namespace
}  // namespace kiln::language::testing
