// What is fused. That fused programs compute the right values is tested by running random ones.

#include "compiler/passes/fuse.h"

#include <fmt/format.h>

#include <set>

#include "compiler/passes/solve_constraints.h"
#include "tests/language/interpret.h"

namespace kiln::passes {
namespace {

using namespace language::testing;

ir::FusedProgram fused(const language::Request& request) {
  ir::FusedProgram result = fuse(solve_constraints(language::bind(request)));
  ir::verify(result.program);
  return result;
}

std::string outline(const ir::Group& group, const ir::Program& program) {
  std::set<std::string> names;
  for (const ir::Store& store : group.stores) names.insert(program.tensors[store.tensor].name);
  return fmt::format("{}:{}{}", fmt::join(names, " "), ir::find_all<ir::Reduce>(values_of(group)).size(),
                     group.totals ? " + " + outline(group.totals->group, program) : "");
}

/// For each group, what it stores and how many distinct reductions it has, and then its totals: `h y:1 + s:1 | z:0`.
std::string outline(const ir::FusedProgram& result) {
  std::vector<std::string> groups;
  for (const ir::Group& group : result.groups) groups.push_back(outline(group, result.program));
  return fmt::to_string(fmt::join(groups, " | "));
}

std::string outline(const std::string& source, const Inputs& inputs, const language::testing::Params& params = {}) {
  return outline(fused(request(source, inputs, params)));
}

/// Of a `def` with these outputs and statements, and a 6 by 40 input `x`.
std::string outline(const std::string& outputs, const std::string& body) {
  return outline("def f(x: f32[N, D]) -> (" + outputs + ") {" + body + "}", {{"x", {{6, 40}}}});
}

TEST_CASE("a normalization is one group whose reductions are shared") {
  const Inputs image = {{"x", {{2, 6, 5, 7}}}, {"scale", {{6}}}};
  CHECK(outline("softmax", {{"x", {{3, 9}}}}) == "y:2");
  CHECK(outline("layer_norm", {{"x", {{3, 9}}}}) == "y:2");
  CHECK(outline("mvn", image) == "y:2");
  CHECK(outline("mvn", image, {{"across_channels", "true"}}) == "y:2");
  CHECK(outline("mvn", image, {{"across_batch", "true"}}) == "y:2");
  CHECK(outline("mvn", image, {{"across_batch", "true"}, {"across_channels", "true"}}) == "y:2");
  CHECK(outline("group_norm", image, {{"groups", "2"}}) == "y:2");
}

TEST_CASE("the sum and the statistics of a norm are stored by its group") {
  CHECK(outline("h: f16[N, D], y: f32[N, D], gain: f32[N], center: f32[N]", R"(
    h[n, d] = x[n, d] + 1
    center[n] = mean(d: h[n, d])
    gain[n] = rsqrt(var(d: h[n, d]) + 1e-5)
    y[n, d] = (h[n, d] - center[n]) * gain[n])") == "center gain h y:2");
  CHECK(outline("h: f16[N, D], top: f32[N]", "h[n, d] = x[n, d] + 1  top[n] = max(d: abs(h[n, d]))") == "h top:1");
}

TEST_CASE("a reduction may need another over the same row") {
  CHECK(outline("y: f32[N]", "top[n] = max(d: x[n, d])  y[n] = top[n] + log(sum(d: exp(x[n, d] - top[n])))") == "y:2");
}

TEST_CASE("a sum across rows is their totals, if it reads what they compute only at its own point") {
  const std::string outputs = "y: f32[N, D], s: f32[D]";
  const std::string rows = "top[n] = max(d: x[n, d])  y[n, d] = x[n, d] - top[n]  ";
  CHECK(outline(outputs, rows + "s[d] = sum(n: x[n, d] * top[n])") == "top y:1 + s:1");
  CHECK(outline(outputs, rows + "s[d] = sum(n: x[n, d])") == "y:1 + s:1");
  CHECK(outline(outputs, rows + "s[d] = sum(n: x[n, d] * top[N - 1 - n])") == "top y:1 | s:1");
  CHECK(outline(outputs, rows + "s[d] = var(n: x[n, d] * top[n])") == "top y:1 | s:1");
}

TEST_CASE("a pointwise group has totals too") {
  CHECK(outline("y: f32[N, D], top: f32[]", "y[n, d] = 2 * x[n, d]  top[] = max(n, d: abs(x[n, d]))") == "y:0 + top:1");
}

TEST_CASE("a loss over rows is reduced along each row with its statistics") {
  CHECK(outline("loss: f32[]", "p = softmax(x)  loss[] = mean(n, d: p[n, d] * x[n, d])") ==
        "loss_mean_mean:3 | loss:1");
}

TEST_CASE("outputs that read the same input share a group") {
  CHECK(outline("a: f32[N, D], b: f32[D, N]", "a[n, d] = sin(x[n, d])  b[d, n] = cos(x[n, d])") == "a b:0");
  CHECK(outline("a: f32[N], b: i64[N]", "a[n] = max(d: x[n, d])  b[n] = argmax(d: x[n, d])") == "a b:2");
}

TEST_CASE("a contraction takes its epilogue, and is stored in the type that its reader is given") {
  const std::string source = R"(def f(x: T[N, C, H, W], w: T[C, K, 4, 4], bias: T[K]) -> (y: T[N, K, 2 * H, 2 * W]) {
    up = deconv(x, w, bias; stride = 2, pad = 1, act = relu)
    y = mvn(up) })";
  language::Request channels_last = request(
      source,
      {{"x", {{2, 8, 5, 5}, {}, DType::f16}}, {"w", {{8, 3, 4, 4}, {}, DType::f16}}, {"bias", {{3}, {}, DType::f16}}});
  channels_last.tensors["x"].order = {0, 2, 3, 1};
  const ir::FusedProgram result = fused(channels_last);
  REQUIRE(outline(result) == "up:1 | y:2");
  CHECK(result.program.tensors[result.groups[0].stores[0].tensor].type ==
        TensorType::dense(DType::f16, {2, 3, 10, 10}, {0, 2, 3, 1}));
}

TEST_CASE("a contraction fuses with a shuffle of its result, but not with another contraction") {
  CHECK(outline("y: f32[2 * N, 3]", "p[i, j] = sum(d: x[i, d] * x[j, d])  y[a, b] = p[a // 2, a % 2 * 3 + b]") ==
        "y:1");
  CHECK(outline("y: f32[N, N]", R"(
    p[i, j] = sum(d: x[i, d] * x[j, d])
    y[i, j] = p[i, j] * sum(d: x[i, d] * abs(x[j, d])))") == "y_sum:1 | y:1");
}

TEST_CASE("a producer that is costly and read many times is stored") {
  CHECK(outline("y: f32[N, N]", "g[n, d] = erf(x[n, d])  y[i, j] = sum(d: g[i, d] * g[j, d])") == "g:0 | y:1");
  CHECK(outline("y: f32[N, N]", "g[n, d] = 2 * x[n, d]  y[i, j] = sum(d: g[i, d] * g[j, d])") == "y:1");
  CHECK(outline("y: f32[N, D]", R"(
    bell[r < 5] = exp(-0.5 * (r - 2) ** 2)
    g[r] = bell[r] / sum(q: bell[q])
    rows[h, w < D] = sum(r: g[r] * x[h, clamp(w + r - 2, 0, D - 1)])
    y[h, w] = sum(r: g[r] * rows[clamp(h + r - 2, 0, N - 1), w]))") == "g:1 | y:1");
}

TEST_CASE("a short reduction is written out inside another, unless that repeats it often") {
  const std::string rows = "rows[n, d < D - 4] = sum(r < 5: x[n, d + r] * r)  ";
  CHECK(outline("y: f32[N - 2, D - 4]", rows + "y[n, d] = max(r < 3: rows[n + r, d])") == "y:1");
  CHECK(outline("y: f32[D - 4, D - 4]", rows + "y[i, j] = sum(n: rows[n, i] * rows[n, j])") == "rows:1 | y:1");
  CHECK(outline("y: f32[N]", "y[i] = min(j: sum(k < 3: abs(x[i, k] - x[j, k])))") == "y:1");
  CHECK(outline("loss: f32[]", "top[d] = max(n: x[n, d])  loss[] = sum(d: log(sum(n: exp(x[n, d] - top[d]))))") ==
        "loss:1");
}

TEST_CASE("a reduction is not repeated along an index that it does not use") {
  CHECK(outline("y: f32[N, 7]", "y[n, e] = e * sum(d: x[n, d])") == "y_sum:1 | y:0");
}

TEST_CASE("an output overwrites its input only where that is safe") {
  const auto in_place = [](const std::string& body) {
    language::Request overwriting = request("def f(x: f32[N, N]) -> (y: f32[N, N]) {" + body + "}", {{"x", {{6, 6}}}});
    overwriting.tensors["y"].same_as = "x";
    return outline(fused(overwriting));
  };
  CHECK(in_place("y[i, j] = 2 * x[i, j]") == "y:0");
  CHECK(in_place("y[i, j] = x[i, j] / sum(k: x[i, k])") == "y:1");
  CHECK(in_place("y[i, j] = x[j, i]") == "y_staged:0 | y:0");
  CHECK(in_place("y[i, j] = x[i, j] / sum(k: x[k, i])") == "y_staged:1 | y:0");
}

TEST_CASE("long chains and shared subexpressions stay small and shallow") {
  const auto nodes = [](const std::string& step, int length) {
    std::string body = "t0[n, d] = x[n, d]\n";
    for (int i = 1; i <= length; ++i)
      body += fmt::format(fmt::runtime("t{1}[n < N, d < D] = " + step + "\n"), i - 1, i);
    const std::string source =
        fmt::format("def f(x: f32[N, D]) -> (y: f32[N, D]) {{ {} y[n, d] = t{}[n, d] }}", body, length);
    std::size_t count = 0;
    for (const ir::Group& group : fused(request(source, {{"x", {{6, 40}}}})).groups) {
      CHECK(group.stores.back().value.node().depth <= 512);
      count += ir::post_order(values_of(group)).size();
    }
    return count;
  };
  CHECK(nodes("t{0}[n, d] * t{0}[n, d] + 1", 1000) < 3000);
  CHECK(nodes("t{0}[n, (d + 1) % D] + t{0}[n, (3 * d) % D]", 100) < 10000);
  CHECK(nodes("t{0}[(d * N + n) // D, (d * N + n) % D * 7 % D]", 100) < 100);
}

}  // namespace
}  // namespace kiln::passes
