#include "ir/expr.h"

#include <doctest/doctest.h>

#include <cmath>

#include "ir/program.h"

namespace kiln::ir {
namespace {

using enum DType;
using enum Operator;

int64_t integer(Operator op, DType type, int64_t a, int64_t b) {
  const std::vector<Scalar> operands = {a, b};
  return std::get<int64_t>(compute(op, type, type, operands));
}

template <class To>
To converted(Operator op, DType to, DType from, Scalar value) {
  return std::get<To>(compute(op, to, from, {&value, 1}));
}

Expr number(int64_t value) { return constant(i64, value); }

TEST_CASE("integer operators round down and wrap") {
  CHECK(integer(floor_divide, i32, -7, 2) == -4);
  CHECK(integer(remainder, i32, 7, -2) == -1);
  CHECK(integer(floor_divide, i32, 7, 0) == 0);
  CHECK(integer(floor_divide, i64, INT64_MIN, -1) == INT64_MIN);
  CHECK(integer(add, i32, INT32_MAX, 1) == INT32_MIN);
  CHECK(integer(subtract, u32, 0, 1) == UINT32_MAX);
  CHECK(integer(shift_left, i32, 1, 32) == 0);
  CHECK(integer(shift_right, i32, -8, 99) == -1);
  CHECK(integer(Operator::max, u64, -1, 1) == -1);
  CHECK(integer(pow, i32, -1, -3) == -1);
}

TEST_CASE("conversions round and saturate") {
  CHECK(converted<int64_t>(Operator::convert, u8, f32, 2.5) == 2);
  CHECK(converted<int64_t>(Operator::convert, u8, f32, 300.0) == 255);
  CHECK(converted<int64_t>(Operator::convert, i8, i32, int64_t{-200}) == -128);
  CHECK(converted<int64_t>(Operator::cast, i8, i32, int64_t{200}) == -56);
  CHECK(converted<int64_t>(Operator::cast, i64, f64, 1e19) == INT64_MAX);
  CHECK(converted<int64_t>(Operator::cast, i32, f32, std::nan("")) == 0);
  CHECK(converted<double>(Operator::cast, f16, f32, 65519.0) == 65504.0);
  CHECK(std::isinf(converted<double>(Operator::cast, f16, f32, 65520.0)));
  CHECK(converted<double>(Operator::cast, f16, f32, 3e-8) == std::ldexp(1.0, -24));
  CHECK(converted<double>(Operator::cast, bf16, f32, 257.0) == 256.0);
}

TEST_CASE("arithmetic on indices stays an index unless it could overflow") {
  const Expr i = index_value(Variable("i", 10));
  CHECK(as_index(ir::apply(floor_divide, {ir::apply(add, {i, number(3)}), number(-2)})));
  CHECK_FALSE(as_index(ir::apply(multiply, {i, number(INT64_MAX)})));
  CHECK(ir::apply(less_equal, {ir::apply(negate, {i}), number(INT64_MAX)}) == ir::boolean(true));
  CHECK(ir::apply(not_equal, {i, number(0)}) == ir::apply(less, {number(0), i}));
}

TEST_CASE("a product with zero is kept, for the sake of NaN") {
  CHECK(ir::apply(multiply, {access(0, f32, {}), constant(f32, 0.0)}).as<Apply>() != nullptr);
}

TEST_CASE("substitution does not capture a variable") {
  const Variable i("i", 4);
  const Variable r("r", 4);
  const Expr total = reduce(Reducer::sum, {r}, ir::boolean(true), access(0, f32, {i, r}));
  const Expr moved = substitute(total, {{i, r}});
  CHECK(moved.free_variables() == std::vector{r});
  CHECK(substitute(total, {{r, 0}}) == total);
}

TEST_CASE("shared nodes are compared, substituted and printed once") {
  const Variable i("i", 4);
  const auto doubled = [](Expr value) {
    for (int step = 0; step < 200; ++step) value = ir::apply(add, {value, value});
    return value;
  };
  const Expr value = doubled(access(0, f32, {i}));
  CHECK(substitute(value, {{i, 3}}) == doubled(access(0, f32, {3})));
  CHECK(post_order({&value, 1}).size() == 201);
  CHECK(to_string(value, {.tensors = {{.name = "x"}}}).size() < 100000);
}

TEST_CASE("a program prints as source, and a faulty one fails verification") {
  const Variable i("i", 8);
  const Variable r("i", 3);
  const Variable row("row", 8);
  const Expr tap = bind(row, ir::apply(remainder, {access(1, i64, {r}), number(8)}), access(0, f32, {row}));
  const Expr total = reduce(Reducer::sum, {r}, test(Condition::less(r, i)), ir::apply(add, {tap, constant(f32, 0.1)}));
  Program program{"f",
                  {{"x", Role::input, SizedType::dense(f32, {8})},
                   {"ids", Role::input, SizedType::dense(i64, {3})},
                   {"y", Role::output, SizedType::dense(u8, {8}), Definition{{i}, ir::convert(u8, total)}}},
                  {2}};
  CHECK(to_string(program) ==
        "def f(x: f32[8], ids: i64[3]) -> (y: u8[8]) {\n"
        "  y[i < 8] = sum(i_2 < 3 where i >= i_2 + 1: x[(ids[i_2] % 8)] + 0.1)\n"
        "}\n");
  CHECK_NOTHROW(verify(program));
  program.tensors[2].definition->value = ir::convert(u8, tap);
  CHECK_THROWS_WITH(verify(program), doctest::Contains("out of scope"));
}

}  // namespace
}  // namespace kiln::ir
