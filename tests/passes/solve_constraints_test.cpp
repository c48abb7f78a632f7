#include "compiler/passes/solve_constraints.h"

#include <fmt/core.h>

#include "tests/ir/property.h"
#include "tests/language/interpret.h"

namespace kiln::passes {
namespace {

using namespace language::testing;

/// The last statement, once solved. The values must not have changed.
std::string solved(const std::string& source, const Inputs& inputs, const language::testing::Params& params = {}) {
  const ir::Program program = language::bind(request(source, inputs, params));
  const ir::Program result = solve_constraints(program);
  CHECK(interpret(result, inputs) == interpret(program, inputs));
  return to_string(result.tensors.back().definition->value, result);
}

TEST_CASE("a strided constraint is solved by phase") {
  const std::string source = R"(def f(x: f32[I], w: f32[R]; s, d = 1) -> (y: f32[20]) {
    y[o] = sum(i, r where o == s * i + d * r - 1: x[i] * w[r]) })";
  const Inputs inputs = {{"x", {{10}}}, {"w", {{4}}}};
  CHECK(solved(source, inputs, {{"s", "2"}}) ==
        "sum(r < 2 where (o + 1) // 2 >= r and r >= (o + 1) // 2 - 9: x[(o + 1) // 2 - r] * w[2 * r + (o + 1) % 2])");
  SUBCASE("a stride beyond the filter leaves one term or none") {
    CHECK(solved(source, inputs, {{"s", "5"}}).starts_with("if "));
  }
  SUBCASE("a factor common to stride and dilation leaves a test of the output's index") {
    check_contains(solved(source, inputs, {{"s", "2"}, {"d", "2"}}), "(o + 1) % 2 == 0");
  }
}

TEST_CASE("a test of divisibility is solved like a stride") {
  const std::string source = R"(def f(x: f32[I], w: f32[R]) -> (y: f32[20]) {
    y[o] = sum(r where (o - r) % 3 == 0 and 0 <= (o - r) // 3 < I: x[(o - r) // 3] * w[r]) })";
  CHECK(solved(source, {{"x", {{6}}}, {"w", {{6}}}}).starts_with("sum(r < 2 "));
}

TEST_CASE("an index under a quotient is split, so that only its own group is searched") {
  const std::string source = "def f(x: f32[K]) -> (y: f32[3]) { y[g] = max(k where k // 4 == g: x[k]) }";
  CHECK(solved(source, {{"x", {{12}}}}) == "max(k_low < 4: x[4 * g + k_low])");
}

TEST_CASE("solving keeps the terms of every reduction") {
  check_property(150, [] {
    const auto between = [](int low, int high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); };
    const auto term = [&](const char* index) {
      const std::array forms = {"{} * {}", "{} * {}", "{} * ({} // 2)", "{} * ({} % 3)"};
      return fmt::format(fmt::runtime(forms[between(0, 3)]), between(-4, 6), index);
    };
    const auto constraint = [&] {
      const std::string sum = fmt::format("{} + {} + {} + {}", term("i"), term("r"), term("q"), between(-5, 5));
      return between(0, 3) == 0 ? fmt::format("({} + o) % {} == 1", sum, between(2, 6)) : sum + " == o";
    };
    const std::string source = fmt::format(
        "def f(x: i32[I, R, Q]) -> (y: i64[12]) {{ y[o] = sum(i, r, q where {} and {}: x[i, r, q] ** 2 + 1) }}",
        constraint(), between(0, 2) == 0 ? constraint() : "x[i, r, q] != 7");
    RC_LOG() << source;
    const Inputs inputs = {{"x", {{between(1, 9), between(1, 7), between(1, 3)}, {}, DType::i32}}};
    const ir::Program program = language::bind(request(source, inputs));
    RC_ASSERT(interpret(solve_constraints(program), inputs) == interpret(program, inputs));
  });
}

}  // namespace
}  // namespace kiln::passes
