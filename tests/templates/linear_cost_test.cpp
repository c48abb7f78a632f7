// The scan and scatter templates, against the reference interpreter.

#include <doctest/doctest.h>

#include <algorithm>

#include "kiln/kiln.hpp"
#include "tests/devices.h"

namespace kiln {
namespace {

using Types = std::map<std::string, std::string>;

Spec program(const std::string& source, const Types& types, const Knobs& knobs = {}) {
  Spec spec{.source = source, .schedule = {.knobs = knobs}};
  for (const auto& [name, type] : types) spec.tensors[name] = TensorSpec::parse(type);
  return spec;
}

/// Some group has the template `expected`, and every output is right.
void check_template(const std::string& expected, const Spec& spec) {
  INFO(spec.source);
  testing::on_devices({"cpu", "emulated", "cuda"}, [&](const Device& device) {
    const auto has_it = [&](const std::vector<Schedule>& group) { return group[0].template_name == expected; };
    CHECK(std::ranges::any_of(candidate_schedules(spec, device), has_it));
    for (const Accuracy& accuracy : check(spec, device)) {
      CHECK_MESSAGE(accuracy.passed(), accuracy.output, " is off by ", accuracy.error);
    }
  });
}

TEST_CASE("a scan runs through several levels of chunks") {
  check_template("scan", program("def f(x: T[B, D]) -> (y: T[B, D]) { y[b, d] = relu(sum(j where j <= d: x[b, j])) }",
                                 {{"x", "f32[2,301]"}}, {{"chunk", 8}, {"vector_width", 4}}));
}

TEST_CASE("a team scans lines that start at any address, in either direction") {
  for (const std::string order : {"<=", ">"}) {
    check_template("scan",
                   program("def f(x: T[B, D]) -> (y: T[B, D]) { y[b, d] = sum(j where j " + order + " d: x[b, j]) }",
                           {{"x", "i32[2,301]"}}, {{"threads", 64}, {"team", 64}, {"items", 1}, {"chunk", 256}}));
  }
}

TEST_CASE("interleaved teams scan lines that lie side by side") {
  check_template("scan", program("def f(x: T[D, B]) -> (y: T[D, B]) { y[d, b] = mean(j where j <= d: x[j, b]) }",
                                 {{"x", "f32[301,20]"}}, {{"threads", 64}, {"team", 16}, {"items", 2}}));
}

TEST_CASE("a scan runs backwards across rows, without its own term") {
  check_template("scan", program("def f(x: T[D, B]) -> (y: T[D, B]) { y[d, b] = sum(j where j > d: x[j, b]) }",
                                 {{"x", "i32[45,11]"}}, {{"chunk", 16}}));
}

TEST_CASE("scans of any reducer, offset and direction share a statement") {
  check_template("scan", program(R"(def f(x: T[D]) -> (y: T[D - 5]) {
    y[d] = var(j where j <= d + 3: x[j]) + argmax(j where j >= d + 2 and x[j] < 0.9: x[j]) })",
                                 {{"x", "f64[50]"}}, {{"chunk", 32}}));
}

TEST_CASE("a histogram merges several copies of its bins, and drops keys that name none") {
  check_template("scatter",
                 program(R"(def f(x: u8[H, W]) -> (y: i32[20]) { y[v] = sum(h, w where x[h, w] - 7 == v: 1) })",
                         {{"x", "u8[131,127]"}}));
}

TEST_CASE("a scatter of rows gives the gradient of a gather") {
  Spec spec = program("", {{"ids", "i32[5,13]"}, {"table", "f16[83,21]"}});
  spec.op = "embedding";
  spec.grad = {"table"};
  check_template("scatter", spec);
}

TEST_CASE("each channel has a histogram of its own, of the terms that pass") {
  check_template("scatter", program(R"(def f(x: u8[N, C]) -> (y: f32[C, 32]) {
    y[c, v] = sum(i where x[i, c] // 8 == v and i % 3 > 0: 0.5) + sum(i where x[i, c] // 8 == v and i < 9 * v: 1) })",
                                    {{"x", "u8[1001,3]"}}));
}

TEST_CASE("each thread tallies real terms in bins of its own") {
  check_template("scatter", program(R"(def f(x: T[N], ids: u8[N]) -> (y: T[17]) {
    y[v] = sum(i where ids[i] // 8 == v: x[i]) + max(i where ids[i] % 18 == v: x[i]) })",
                                    {{"x", "f32[1203]"}, {"ids", "u8[1203]"}}));
}

TEST_CASE("a scatter has hundreds of bins, of which a few take most of the terms") {
  check_template("scatter", program(R"(def f(x: T[N, D], ids: u8[N]) -> (y: T[300, D]) {
    y[v, d] = sum(i where (if i % 9 > 0 then 290 + i // 700 else i64(ids[i])) == v: x[i, d] + v) })",
                                    {{"x", "i32[1100,2]"}, {"ids", "u8[1100]"}}));
}

TEST_CASE("scatters of any reducer take several keys, which may depend on the batch") {
  check_template("scatter", program(R"(def f(x: T[B, N], ids: I[B, N]) -> (y: T[B, 5, 4]) {
    y[b, u, v] = mean(i where u == ids[b, i] % 5 and v == i % 3 + ids[b, i] % 2: x[b, i] + u)
                 + max(i where ids[b, i] % 4 == v and ids[b, i] // 20 == u and x[b, i] < 0.5: x[b, i]) })",
                                    {{"x", "f32[3,400]"}, {"ids", "i64[3,400]"}}));
}

TEST_CASE("a long running sum keeps its small terms") {
  constexpr std::int64_t kLength = 40'000'000;  // Past 2^24, where adding 1 in f32 changes nothing.
  const Spec spec =
      program("def f(x: T[]) -> (y: T[40000000]) { y[d] = sum(j < 40000000 where j <= d: x[]) }", {{"x", "f32[]"}});
  const float one = 1;
  std::vector<float> y(kLength);
  run_from_host(compile(spec, Device::open("cpu")), {TensorView(&one, DType::f32, {})},
                {TensorView(y.data(), DType::f32, {kLength})});
  CHECK(y.back() == kLength);
}

}  // namespace
}  // namespace kiln
