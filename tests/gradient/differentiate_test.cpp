#include "compiler/passes/differentiate.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/language/interpret.h"

namespace kiln::language::testing {
namespace {

using enum DType;
using Names = std::vector<std::string>;
using Shapes = std::map<std::string, std::vector<int64_t>>;

ir::Program gradient(Request forward, const Names& inputs) {
  forward.derivative_orders = 1;
  return passes::differentiate(language::bind(forward), {inputs});
}

Values random_values(const std::vector<int64_t>& shape, std::mt19937& random) {
  Values values(std::ranges::fold_left(shape, int64_t{1}, std::multiplies()));
  for (double& value : values) value = std::uniform_real_distribution(-1.5, 1.5)(random);
  return values;
}

/// Compares the gradient for random `f64` inputs, along a random direction, with a finite difference. Its source must
/// compile again, to the same values. Gives that source.
std::string check_gradient(const std::string& source, const Shapes& shapes, const Params& params = {},
                           Inputs inputs = {}) {
  INFO(source);
  std::mt19937 random(source.size());
  Names names;
  for (const auto& [name, shape] : shapes) {
    inputs[name] = {shape, random_values(shape, random), f64};
    names.push_back(name);
  }
  const ir::Program forward = language::bind(request(source, inputs, params));
  const ir::Program backward = gradient(request(source, inputs, params), names);
  for (const ir::Tensor& tensor : backward.tensors) {
    if (tensor.role != ir::Role::input || inputs.contains(tensor.name)) continue;
    inputs[tensor.name] = {tensor.type.shape, random_values(tensor.type.shape, random), f64};
  }
  const std::string printed = to_string(backward);
  INFO(printed);
  const auto gradients = interpret(backward, inputs);
  const auto recompiled = interpret(language::bind(request(printed, inputs)), inputs);

  for (const std::string& name : names) {
    INFO("with respect to ", name);
    const Values direction = random_values(shapes.at(name), random);
    const auto loss = [&](double step) {
      Inputs moved = inputs;
      for (std::size_t i = 0; i < direction.size(); ++i) moved[name].values[i] += step * direction[i];
      double total = 0;
      for (const auto& [output, values] : interpret(forward, moved)) {
        const auto seed = inputs.find("d_" + output);
        if (seed != inputs.end())
          total = std::inner_product(values.begin(), values.end(), seed->second.values.begin(), total);
      }
      return total;
    };
    constexpr double kStep = 1e-6;
    const Values& derived = gradients.at("d_" + name);
    check_close({std::inner_product(direction.begin(), direction.end(), derived.begin(), 0.0)},
                {(loss(kStep) - loss(-kStep)) / (2 * kStep)}, 1e-6, 1);
    check_close(recompiled.at("d_" + name), derived, 1e-12, 1);
  }
  return printed;
}

/// The gradient of `y[i] = value` with respect to `x`, for a `d_y` of ones. `before` holds earlier statements.
Values slopes(const std::string& value, const Values& x, const std::string& before = "") {
  const std::string source = "def f(x: T[N]) -> (y: T[N]) { " + before + " y[i] = " + value + " }";
  const ir::Program backward = gradient(request(source, {{"x", vector(x)}}), {"x"});
  return interpret(backward, {{"x", vector(x)}, {"d_y", vector(Values(x.size(), 1))}}).at("d_x");
}

TEST_CASE("the library's gradients match finite differences") {
  const Params window = {{"stride", "[2, 1]"}, {"pad", "1"}, {"dilation", "[1, 2]"}, {"groups", "2"}, {"act", "gelu"}};
  check_gradient("conv", {{"x", {1, 4, 5, 4}}, {"w", {6, 2, 3, 2}}, {"bias", {6}}}, window);
  check_gradient("deconv", {{"x", {1, 4, 2, 3}}, {"w", {4, 3, 3, 2}}, {"bias", {6}}}, window);
  check_gradient("conv_weight_grad", {{"x", {2, 2, 5}}, {"dy", {2, 4, 2}}},
                 {{"filter", "3"}, {"stride", "2"}, {"groups", "2"}});
  check_gradient("matmul", {{"a", {2, 1, 2, 3}}, {"b", {3, 3, 2}}, {"bias", {2}}});
  for (const char* op : {"softmax", "log_softmax", "cumsum", "rope", "tril", "layer_norm", "rms_norm"}) {
    check_gradient(op, {{"x", {2, 3, 4}}});
  }
  const Shapes affine = {{"x", {2, 4, 3}}, {"scale", {4}}, {"shift", {4}}};
  check_gradient("mvn", affine, {{"act", "relu"}});
  check_gradient("mvn", affine, {{"across_batch", "true"}});
  check_gradient("group_norm", affine, {{"groups", "2"}, {"act", "silu"}});
  check_gradient("batch_norm", affine, {{"training", "true"}});
  const Shapes image = {{"x", {1, 2, 5, 4}}};
  check_gradient("max_pool", image, {{"filter", "3"}, {"stride", "2"}, {"pad", "1"}});
  check_gradient("avg_pool", image, {{"filter", "3"}, {"pad", "1"}, {"count_include_pad", "false"}});
  check_gradient("resize", image, {{"size", "[3, 7]"}, {"linear", "true"}});
  for (const char* mode : {"constant", "reflect", "replicate", "circular"}) {
    check_gradient("pad", {{"x", {3, 4}}}, {{"pad", "[2, -1]"}, {"pad_end", "2"}, {"mode", mode}});
  }
  check_gradient("embedding", {{"table", {4, 2}}}, {}, {{"ids", vector({3, 0, 3}, i32)}});
  check_gradient("cross_entropy", {{"x", {3, 4}}}, {}, {{"target", vector({1, -100, 3}, i64)}});
  check_gradient("layer_norm", {{"x", {0, 3}}, {"scale", {3}}});
}

TEST_CASE("gradients pass through computed subscripts, under guards") {
  check_gradient("def f(x: T[N]) -> (y: T[]) { y[] = x[argmax(j: x[j])] ** 2 }", {{"x", {5}}});
  check_gradient(
      "def f(x: T[N, M], at: I[M]) -> (y: T[M]) { y[i] = if i > 0 then sum(k < 2: x[(at[i] + k) % N, i - 1] ** 2) else "
      "0 }",
      {{"x", {4, 3}}}, {}, {{"at", vector({1, 3, 2}, i32)}});
}

TEST_CASE("a gradient that holds a long list is printed as source") {
  std::string table = "[0.1";
  for (int entry = 1; entry < 50; ++entry) table += fmt::format(", {}.3", entry * entry % 7);
  check_gradient("def f(x: T[N]; table) -> (y: T[N]) { y[i] = if i > 4 then x[i] * x[i] * table[i - 2] else 0 }",
                 {{"x", {50}}}, {{"table", table + "]"}});
}

TEST_CASE("a gradient can be differentiated again") {
  const Shapes shapes = {{"x", {2, 3}}, {"scale", {3}}};
  check_gradient(check_gradient("layer_norm", shapes), {{"x", {2, 3}}, {"scale", {3}}, {"d_y", {2, 3}}});
  check_gradient(check_gradient("softmax", {{"x", {4}}}), {{"x", {4}}, {"d_y", {4}}});
  check_gradient("activation", {{"x", {4}}}, {{"act", "gelu_tanh"}, {"derivative", "true"}});
}

/// Writes programs over 4 by 4 tensors that are smooth almost everywhere.
class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {}

  std::string program() {
    std::string body;
    for (const char* name : {"t", "y", "z"}) {
      body += fmt::format("  {}[i < 4, j < 4] = {}\n", name, value(3));
      tensors_.emplace_back(name);
    }
    return "def f(a: T[4, 4], b: T[4, 4], ids: u8[4]) -> (y: T[4, 4], z: T[4, 4]) {\n" + body + "}";
  }

 private:
  std::string pick(const Names& choices) { return choices[random_() % choices.size()]; }

  /// Fills in a pattern: `I` is an index, `S` a subscript, `C` a condition, `V` a value and `X` a tensor.
  std::string expand(const std::string& pattern, int depth) {
    std::string text;
    for (const char letter : pattern) {
      if (letter == 'I')
        text += pick(indices_);
      else if (letter == 'X')
        text += pick(tensors_);
      else if (letter == 'V')
        text += value(depth - 1);
      else if (letter == 'S')
        text += expand(pick({"I", "I", "I", "3 - I", "I // 2", "I % 3", "1", "(I + I) % 4", "min(I + 1, 3)",
                             "ids[I] % 4", "I // 2 * 2 + I % 2"}),
                       depth);
      else if (letter == 'C')
        text += expand(pick({"I <= I", "I != I", "I + I == 3", "a[S, S] > 0.1", "ids[I] == I"}), depth);
      else
        text += letter;
    }
    return text;
  }

  std::string value(int depth) {
    if (depth == 0) return expand("X[S, S]", 0);
    if (random_() % 4 != 0) {
      return expand(pick({"(V + V)", "(V - V)", "(V * V)", "(V / (2 + sin(V)))", "tanh(V)", "silu(V)", "max(V, V)",
                          "(if C then V else V)", "(if i > 0 then X[i - 1, S] * V else 0.5)", "relu(V + 0.1)"}),
                    depth);
    }
    const std::string index = fmt::format("k{}", depth);
    indices_.push_back(index);
    const std::string text =
        fmt::format("{}({} < 4 where {} == 0 or {}: {})", pick({"sum", "prod", "max", "min", "mean", "var"}), index,
                    index, expand("C", depth), expand("tanh(V)", depth));
    indices_.pop_back();
    return text;
  }

  std::mt19937 random_;
  Names tensors_ = {"a", "b"};
  Names indices_ = {"i", "j"};
};

TEST_CASE("random programs' gradients match finite differences") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    check_gradient(Generator(seed).program(), {{"a", {4, 4}}, {"b", {4, 4}}}, {}, {{"ids", vector({2, 7, 2, 0}, u8)}});
  }
}

TEST_CASE("an untaken branch or an absent term contributes exactly 0") {
  CHECK(slopes("if x[i] > 0 then sqrt(x[i]) else 1", {-1, 0, 4}) == Values{0, 0, 0.25});
  CHECK(slopes("sqrt(relu(x[i]))", {-1, 0, 4}) == Values{0, 0, 0.25});
  CHECK(slopes("if x[i] > 0 then root[i] else 1", {-1, 0, 4}, "root[i] = sqrt(x[i])") == Values{0, 0, 0.25});
  CHECK(slopes("sum(j where x[j] > 0: log(x[j]))", {kNaN, 0, 3}) == Values{0, 0, 1});
}

TEST_CASE("ties share a gradient, kinks have none, and a zero factor has its own") {
  CHECK(slopes("max(j: x[j])", {5, 1, 5}) == Values{1.5, 0, 1.5});
  CHECK(slopes("min(x[i], 1)", {0, 1, 2}) == Values{1, 0.5, 0});
  CHECK(slopes("abs(x[i]) + relu(x[i]) + round(x[i])", {0}) == Values{0});
  CHECK(slopes("prod(j: x[j])", {2, 0, 5}) == Values{0, 30, 0});
  CHECK(slopes("prod(j: x[j])", {0, 0, 5}) == Values{0, 0, 0});
}

TEST_CASE("a stated derivative replaces the symbolic one") {
  CHECK(slopes("x[i] * detach(x[i])", {3}) == Values{3});
  CHECK(slopes("sigmoid(x[i])", {-1000}) == Values{0});
}

TEST_CASE("mvn of a constant row has a finite gradient") {
  const Inputs inputs = {{"x", {{1, 1, 2}, {5, 5}}}, {"d_y", {{1, 1, 2}, {1, 0}}}};
  const ir::Program backward = gradient(request("mvn", {*inputs.find("x")}, {{"eps", "0.5"}}), {"x"});
  CHECK(interpret(backward, inputs).at("d_x") == Values{1, -1});
}

TEST_CASE("the gradients of conv are the reductions of deconv and conv_weight_grad") {
  const Inputs inputs = {{"x", {{2, 8, 9}, {}, f16}}, {"w", {{6, 4, 3}, {}, f16}}};
  const ir::Program backward = gradient(request("conv", inputs, {{"stride", "2"}, {"groups", "2"}}), {"x", "w"});
  CHECK(backward.tensors.size() == 5);
  check_contains(to_string(backward),
                 "f16(sum(k < 3, o0 < 4, r0 < 3 where 2 * o0 + r0 == h0: "
                 "f32(d_y[n, k + 3 * (j1 // 4), o0]) * f32(w[k + 3 * (j1 // 4), j1 % 4, r0])))");
  check_contains(to_string(backward),
                 "f16(sum(n < 2, o0 < 4, h0 < 9 where 2 * o0 + r0 == h0: "
                 "f32(x[n, c + 4 * (k // 3), h0]) * f32(d_y[n, k, o0])))");
}

TEST_CASE("a gradient is refused for what is not a real input") {
  const Request lookup = request("embedding", {{"ids", vector({0}, i32)}, {"table", {{2, 2}}}});
  CHECK_THROWS_WITH_AS(gradient(lookup, {"ids"}), "there is no gradient with respect to ids: it is i32, and not real",
                       UserError);
  CHECK_THROWS_WITH_AS(
      gradient(lookup, {"tabel"}),
      "there is no gradient with respect to tabel: the inputs given to embedding are ids, table; did you mean table?",
      UserError);
  CHECK_THROWS_AS(gradient(lookup, {"table", "table"}), UserError);
  CHECK_THROWS_AS(
      gradient(request("def f(x: T[], d_y: T[]) -> (y: T[]) { y[] = x[] }", {{"x", {}}, {"d_y", {}}}), {"x"}),
      UserError);
}

}  // namespace
}  // namespace kiln::language::testing
