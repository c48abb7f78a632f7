#include "tests/language/interpret.h"

namespace kiln::language::testing {
namespace {

using enum DType;

/// A program that defines `y[i]` over the one axis of `x`.
std::string pointwise(const std::string& value, const std::string& output_type = "Y") {
  return "def f(x: T[N]) -> (y: " + output_type + "[N]) { y[i] = " + value + " }";
}

std::string scalar(const std::string& value) { return "def f(x: T[N] = 0) -> (y: Y[]) { y[] = " + value + " }"; }

DType output_type(const std::string& source, const Inputs& inputs) {
  const ir::Program program = language::bind(request(source, inputs));
  return program.tensors[program.outputs[0]].type.dtype;
}

TEST_CASE("operators bind and round as in Python") {
  const std::pair<const char*, double> cases[] = {
      {"1 + 2 * 3", 7},
      {"-2 ** 2", -4},
      {"2 ** 3 ** 2", 512},
      {"2 ** -1", 0.5},
      {"7 / 2", 3.5},
      {"-7 // 2", -4},
      {"-7 % 3", 2},
      {"7 % -3", -2},
      {"7 // 0", 0},
      {"1 | 6 ^ 3 & 5", 7},
      {"1 << 2 + 1", 8},
      {"0x10 >> 2", 4},
      {"1 < 2 < 2", 0},
      {"not 1 > 2 and true", 1},
      {"true or false and false", 1},
      {"round(2.5)", 2},
      {"5.5 % -2", -0.5},
      {"true + true", 2},
      {"min(3, 1, 2)", 1},
      {"1 + if false then 1 else 2 * 3", 7},
      {"prod([2, 3, 4])", 24},
      {".5e1 + 1.", 6},
      {"-9223372036854775808 + 9223372036854775807", -1},
      {"9223372036854775807 + 1 < 0", 1},
  };
  for (const auto& [text, expected] : cases) CHECK_MESSAGE(run(scalar(text)) == Values{expected}, std::string(text));
}

TEST_CASE("operands meet in the documented type") {
  const std::tuple<const char*, DType, DType> cases[] = {
      {"x[i] * 2", f16, f32},        {"x[i] * 0.5", f64, f64},
      {"x[i] + 1", u8, i32},         {"x[i] * 0.5", u8, f32},
      {"x[i] / 2", i64, f32},        {"x[i] + i", i32, i64},
      {"x[i] + i", bf16, f32},       {"x[i] + 1", u32, u32},
      {"x[i] + -1", u32, i64},       {"x[i] + i32(1)", u32, i64},
      {"x[i] + 2 ** 40", i32, i64},  {"i / N", f64, f64},
      {"sum(j: x[j])", i8, i64},     {"mean(j: x[j])", i32, f32},
      {"max(j: x[j])", u8, i32},     {"argmax(j: x[j])", f16, i64},
      {"x[i] > 0", f32, boolean},    {"max(j: x[j])", boolean, boolean},
      {"x[i] + x[i]", boolean, i32}, {"x[i] & x[i]", boolean, boolean},
  };
  for (const auto& [text, input, expected] : cases) {
    CHECK_MESSAGE(output_type(pointwise(text), {{"x", {{3}, {}, input}}}) == expected, std::string(text));
  }
}

TEST_CASE("an output rounds and saturates, and a cast truncates or wraps") {
  const Inputs reals = {{"x", vector({-3, 0.5, 1.5, 254.7, 300, kNaN})}};
  CHECK(run(pointwise("x[i]", "u8"), reals) == Values{0, 0, 2, 255, 255, 0});
  CHECK(run(pointwise("u8(x[i])", "u8"), reals) == Values{0, 0, 1, 254, 255, 0});
  const Inputs integers = {{"x", vector({-1, 300}, i32)}};
  CHECK(run(pointwise("x[i]", "u8"), integers) == Values{0, 255});
  CHECK(run(pointwise("u8(x[i])", "u8"), integers) == Values{255, 44});
  CHECK(run(pointwise("x[i] * 65536 * 65536"), integers) == Values{0, 0});
}

TEST_CASE("a reader sees an output converted, and an intermediate as computed") {
  const Inputs inputs = {{"x", vector({1, 3}, u8)}};
  CHECK(run("def f(x: T[N]) -> (y: f32[N], h: T[N]) { h[i] = x[i] / 2  y[i] = h[i] }", inputs) == Values{0, 2});
  CHECK(run("def f(x: T[N]) -> (y: f32[N]) { h[i] = x[i] / 2  y[i] = h[i] }", inputs) == Values{0.5, 1.5});
}

TEST_CASE("an intermediate passed to a call takes the type that the other arguments bind") {
  const std::string add = "def plus(a: T[N], b: T[N]) -> (y: f32[N]) { y[i] = a[i] + b[i] }";
  const Inputs inputs = {{"x", vector({1, 3}, u8)}};
  CHECK(run(add + "def f(x: T[N]) -> (y: f32[N]) { h[i] = x[i] / 2  y = plus(h, x) }", inputs) == Values{1, 5});
  CHECK(run(add + "def f(x: T[N]) -> (y: f32[N]) { h[i] = x[i] / 2  y = plus(h, h) }", inputs) == Values{1, 3});
}

TEST_CASE("reductions skip the terms that fail, and have a value over none") {
  const Inputs inputs = {{"x", vector({4, 1, 7, 7, 1})}};
  const std::tuple<const char*, double, double> cases[] = {
      {"sum", 18, 0},    {"prod", 196, 1}, {"max", 7, -kInf}, {"min", 4, kInf},
      {"mean", 6, kNaN}, {"var", 2, kNaN}, {"argmax", 2, -1}, {"argmin", 0, -1},
  };
  for (const auto& [name, some, none] : cases) {
    CAPTURE(name);
    check_close(run(scalar(std::string(name) + "(j where x[j] > 1: x[j])"), inputs), {some});
    check_close(run(scalar(std::string(name) + "(j where x[j] > 9: x[j])"), inputs), {none});
    check_close(run(scalar(std::string(name) + "(j: x[j])"), {{"x", vector({})}}), {none});
  }
}

TEST_CASE("an extent is the one written, else the output's, else that of the dimensions subscripted alone") {
  const Inputs inputs = {{"x", vector({1, 2, 3, 4})}};
  CHECK(run(scalar("sum(j < 2: x[j])"), inputs) == Values{3});
  CHECK(run("def f(x: T[N]) -> (y: T[N - 1]) { y[i] = x[i + 1] - x[i] }", inputs) == Values{1, 1, 1});
  CHECK(run("def f(x: T[N]) -> (y: T[M]) { y[i < N // 2] = x[2 * i] }", inputs) == Values{1, 3});
}

TEST_CASE("conditions on parameters fold before extents are compared") {
  const std::string source =
      "def f(w: T[A, B]; flip = false) -> (y: T[]) { y[] = sum(i, j: i * if flip then w[j, i] else w[i, j]) }";
  CHECK(run(source, {{"w", {{2, 3}}}}) == Values{12});
  CHECK(run(source, {{"w", {{2, 3}}}}, {{"flip", "true"}}) == Values{19});
}

TEST_CASE("packs expand to any rank") {
  const std::string shift = R"(def f(x: T[S...]; by = 1) -> (y: T[(S - by)...]) { y[i...] = x[(i + by)...] })";
  CHECK(run(shift, {{"x", {{}, {5}}}}) == Values{5});
  CHECK(run(shift, {{"x", {{3, 3}}}}) == Values{4, 5, 7, 8});
  CHECK(run(shift, {{"x", {{3, 3}}}}, {{"by", "[2, 0]"}}) == Values{6, 7, 8});
  CHECK(run("def f(x: T[N, S...]) -> (y: T[N]) { y[n] = x[n, 0...] }", {{"x", {{2, 2, 2}}}}) == Values{0, 4});
  CHECK(run("def f(x: T[S...]) -> (y: T[S...]) { y[i...] = if i >= 1 then 1 else 0 }", {{"x", {{2, 2}}}}) ==
        Values{0, 0, 0, 1});
}

TEST_CASE("another tensor or a list fixes the length of one of two packs") {
  CHECK(run("def f(x: T[B..., D...], w: T[D...]) -> (y: T[B...]) { y[b...] = sum(d...: x[b..., d...] * w[d...]) }",
            {{"x", {{2, 1, 2}}}, {"w", {{1, 2}, {1, 10}}}}) == Values{10, 32});
  CHECK(run("def f(x: T[B..., S...]; by) -> (y: T[B..., (S - by)...]) { y[b..., s...] = x[b..., (s + by)...] }",
            {{"x", {{2, 3}}}}, {{"by", "[2]"}}) == Values{2, 5});
}

TEST_CASE("a list is subscripted like a constant tensor") {
  const std::string source = R"(def f(x: T[N]; taps = [1, 0.5, 0.25]) -> (y: T[N - size + 1]) {
    let size = sum(r: 1 + 0 * i64(taps[r]))
    y[i] = sum(r: taps[r] * x[i + r])
  })";
  CHECK(run(source, {{"x", vector({4, 8, 16, 32})}}) == Values{12, 24});
  CHECK(run(pointwise("[10, 20, 30][x[i] % 3]"), {{"x", vector({5, -3, 1}, i32)}}) == Values{30, 10, 20});
}

TEST_CASE("let, require and defaults work in any order") {
  const std::string source = R"(def f(x: T[N]; step = half, from = 0) -> (y: T[count]) {
    y[i] = x[from + i * step]
    require count > 0
    let count = (N - from - 1) // step + 1
    let half = N // 2
  })";
  CHECK(run(source, {{"x", {{6}}}}) == Values{0, 3});
  CHECK(run(source, {{"x", {{6}}}}, {{"step", "2"}, {"from", "1"}}) == Values{1, 3, 5});
}

TEST_CASE("an absent input folds away") {
  const std::string source = "def f(x: T[N], b: P[N] = 0, s: Q[] = 1) -> (y: T[N]) { y[i] = x[i] * s[] + b[i] }";
  const ir::Program bare = language::bind(request(source, {{"x", {{2}}}}));
  CHECK(bare.tensors.size() == 2);
  CHECK(bare.tensors[1].definition->value.as<ir::Access>());
  CHECK(run(source, {{"x", vector({1, 2})}, {"b", vector({10, 20}, f16)}, {"s", {{}, {3}}}}) == Values{13, 26});
}

TEST_CASE("calls take named tensors, give several results and nest") {
  const std::string source = R"(
    def split(x: T[N], add: T[N] = 0; by = 1) -> (low: T[N], high: T[N]) {
      t[i] = x[i] + add[i]
      low[i] = t[i] - by
      high[i] = t[i] + by
    }
    def twice(x: T[N]) -> (y: T[N]) { t[i] = 2 * x[i]  y[i] = t[i] }
    def f(x: T[N], extra: T[N] = 5) -> (y: T[N]) {
      a, t = split(twice(x), add = extra; by = N)
      y[i] = 100 * a[i] + t[i]
    })";
  CHECK(run(source, {{"x", vector({1, 2})}}) == Values{509, 711});
}

TEST_CASE("functions are values, and local names shadow the library's") {
  const std::string source = R"(
    fn relu(x) = x + 100
    fn after(f, g) = v => f(g(v))
    def f(x: T[B, T]; act = identity) -> (y: T[B, T]) { y[b, t] = T(after(act, relu)(x[b, t])) })";
  const Inputs inputs = {{"x", {{1, 2}, {-300, 1}}}};
  CHECK(run(source, inputs, {{"act", "v => leaky_relu(v, slope = 0.5)"}}) == Values{-100, 101});
}

TEST_CASE("diff follows the branch taken, composes, and uses a stated derivative") {
  const Inputs inputs = {{"x", vector({-4, 0, 4}, f64)}};
  CHECK(run(pointwise("diff(v => sqrt(relu(v)))(x[i])"), inputs) == Values{0, 0, 0.25});
  CHECK(run(pointwise("diff(v => max(v, 0) + abs(v) + floor(v))(x[i])"), inputs) == Values{-1, 0.5, 2});
  CHECK(run(pointwise("diff(diff(v => v ** 3))(x[i])"), inputs) == Values{-24, 0, 24});
  CHECK(run(pointwise("diff(v => sum(k < 3: k * v))(x[i])"), inputs) == Values{3, 3, 3});
  CHECK(run(pointwise("diff(diff(softplus))(x[i])"), inputs)[1] == 0.25);
  const std::string stated = "fn snap(x, step) = round(x) * step diff 7 ";
  CHECK(run(stated + pointwise("diff(v => snap(2 * v, 1))(x[i])"), inputs) == Values{14, 14, 14});
  CHECK(run(stated + pointwise("diff(v => snap(v, v))(x[i])"), inputs) == Values{3, 7, 11});
}

TEST_CASE("a file with a byte-order mark, carriage returns and comments reads the same") {
  CHECK(run("\xEF\xBB\xBF# caf\xC3\xA9\r\ndef f() -> (y: i32[2]) {\r\n\ty[i] = i  # count\r\n}") == Values{0, 1});
}

TEST_CASE("accesses are proved in range from guards, types and arithmetic") {
  const Inputs inputs = {{"x", {{8}}}, {"ids", vector({-1, 3, 9}, i32)}, {"at", vector({-2, 2.5, kNaN})}};
  const auto gather = [&](const std::string& value) {
    return run("def f(x: T[N], ids: I[M], at: T[M]) -> (y: T[M]) { y[i] = " + value + " }", inputs);
  };
  CHECK(gather("if i != 0 then x[i - 1] else 9") == Values{9, 0, 1});
  CHECK(gather("if i == 0 or i > 1 then 9 else x[8 * i - 1]") == Values{9, 7, 9});
  CHECK(gather("i > 0 and x[i - 1] > 0") == Values{0, 0, 1});
  CHECK(gather("i == 0 or x[i - 1] > 0") == Values{1, 0, 1});
  CHECK(gather("x[if i < 1 then 1 - i else i - 1]") == Values{1, 0, 1});
  CHECK(gather("x[clamp(ids[i], 0, N - 1)]") == Values{0, 3, 7});
  CHECK(gather("if 0 <= ids[i] < N then x[ids[i]] else -1") == Values{-1, 3, -1});
  CHECK(gather("if ids[i] < 1 or ids[i] > N then -1 else x[ids[i] - 1]") == Values{-1, 2, -1});
  CHECK(gather("x[ids[i] % N] + x[ids[i] & 7]") == Values{14, 6, 2});
  CHECK(gather("x[u8(ids[i]) >> 5]") == Values{7, 0, 0});
  CHECK(gather("x[i64(clamp(at[i], 0, N - 1))]") == Values{0, 2, 0});
  CHECK(gather("if 0 <= at[i] < N then x[i64(floor(at[i]))] else -1") == Values{-1, 2, -1});
  CHECK(gather("x[i64(i * 3.5)]") == Values{0, 3, 7});
  CHECK(gather("x[argmax(j: x[j])]") == Values{7, 7, 7});
  CHECK(gather("sum(j < 0: x[j + 100])") == Values{0, 0, 0});
}

TEST_CASE("the examples of the manual bind") {
  const std::string blur = R"(def blur(x: T[H, W, C]; sigma = 1.0, radius = i64(ceil(3 * sigma))) -> (y: T[H, W, C]) {
    bell[r < 2 * radius + 1] = exp(-0.5 * ((r - radius) / sigma) ** 2)
    g[r] = bell[r] / sum(q: bell[q])
    rows[h, w < W, c] = sum(r: g[r] * x[h, clamp(w + r - radius, 0, W - 1), c])
    y[h, w, c] = sum(r: g[r] * rows[clamp(h + r - radius, 0, H - 1), w, c])
  })";
  CHECK(run(blur, {{"x", {{3, 2, 1}, Values(6, 200), u8}}}) == Values(6, 200));
  const std::string upsample = R"(def upsample(x: T[N, C, H, W], w: T[C, K, 4, 4]) -> (y: T[N, K, 2 * H, 2 * W]) {
    up = deconv(x, w; stride = 2, pad = 1)
    y = mvn(up; act = v => leaky_relu(v, 0.1))
  })";
  CHECK(run(upsample, {{"x", {{1, 2, 2, 3}}}, {"w", {{2, 3, 4, 4}}}}).size() == 72);
}

}  // namespace
}  // namespace kiln::language::testing
