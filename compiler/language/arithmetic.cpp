#include "compiler/language/arithmetic.h"

#include <algorithm>
#include <cmath>

namespace kiln::language {
namespace {

using enum ir::Operator;

bool is_one_of(ir::Operator op, std::initializer_list<ir::Operator> ops) { return std::ranges::contains(ops, op); }
bool is_bitwise(ir::Operator op) { return is_one_of(op, {bit_and, bit_or, bit_xor, shift_left, shift_right}); }
bool keeps_booleans(ir::Operator op) { return is_one_of(op, {bit_and, bit_or, bit_xor, bit_not}); }
bool is_rounding(ir::Operator op) { return is_one_of(op, {floor, ceil, round}); }

bool needs_reals(ir::Operator op) {
  return !is_bitwise(op) && !is_rounding(op) &&
         !is_one_of(op, {add, subtract, multiply, floor_divide, remainder, pow, min, max, less, less_equal, equal,
                         not_equal, negate, bit_not, abs});
}

bool all_static(const std::vector<Number>& numbers) { return std::ranges::all_of(numbers, &Number::is_static); }

/// Whether a static number keeps its value in `type`.
bool fits(const Number& number, DType type) {
  if (const auto* size = number.expr.as<ir::IndexValue>()) {
    const auto [low, high] = size->index.range();
    return fits(static_integer(low), type) && fits(static_integer(high), type);
  }
  if (is_unsigned(type) && number.as_integer().value_or(0) < 0) return false;
  return ir::cast(number.type(), ir::cast(type, number.expr)) == number.expr;
}

/// Whether integer arithmetic on constants loses its true result.
bool overflows(ir::Operator op, int64_t a, int64_t b) {
  // A long double holds every 64-bit integer, so rounding cannot carry a result across the limits below.
  const auto left = static_cast<long double>(a);
  const auto right = static_cast<long double>(b);
  long double exact = 0;
  if (op == add) exact = left + right;
  if (op == subtract) exact = left - right;
  if (op == multiply) exact = left * right;
  if (op == floor_divide) exact = left / right;
  if (op == pow) exact = std::pow(left, right);
  if (op == shift_left) exact = std::ldexp(left, static_cast<int>(std::clamp<int64_t>(b, 0, 64)));
  if (op == negate || op == abs) exact = -left;
  return exact < -0x1p63L || exact >= 0x1p63L;
}

void check_constants(ir::Operator op, const std::vector<Number>& operands, const Span& span) {
  const Number& last = operands.back();
  if (is_one_of(op, {divide, floor_divide, remainder}) && last.expr.as<ir::Constant>() &&
      ir::cast(DType::boolean, last.expr) == ir::boolean(false)) {
    fail(span, "division by zero");
  }
  const std::optional<int64_t> a = operands.front().as_integer();
  if (a && last.as_integer() && overflows(op, *a, *last.as_integer())) fail(span, "this overflows 64 bits");
}

/// The type in which `op` is computed.
DType operand_type(const Arithmetic& arithmetic, ir::Operator op, const std::vector<Number>& operands) {
  const DType type = arithmetic.common_type(operands);
  const bool is_reciprocal = op == pow && operands[1].is_static && operands[1].as_integer().value_or(0) < 0;
  if (!is_real(type) && (needs_reals(op) || is_reciprocal)) {
    return all_static(operands) ? DType::f64 : arithmetic.default_real;
  }
  if (type == DType::boolean && !keeps_booleans(op)) return all_static(operands) ? DType::i64 : DType::i32;
  return type;
}

}  // namespace

DType common_type(DType a, DType b) {
  if (a == DType::boolean && b == DType::boolean) return a;
  if (a == DType::boolean) return ir::computing_type(b);
  if (b == DType::boolean) return ir::computing_type(a);
  a = ir::computing_type(a);
  b = ir::computing_type(b);
  if (is_real(a) != is_real(b)) return is_real(a) ? a : b;
  if (is_unsigned(a) != is_unsigned(b)) return DType::i64;
  return size_of(a) >= size_of(b) ? a : b;
}

Number cast(DType type, const Number& number) { return {ir::cast(type, number.expr)}; }

DType Arithmetic::type_alone(const Number& number) const {
  if (number.is_static && is_real(number.type())) return default_real;
  return language::common_type(number.type(), number.type());
}

DType Arithmetic::common_type(const std::vector<Number>& operands) const {
  const bool folds = all_static(operands);
  DType type = DType::boolean;
  for (const Number& operand : operands) {
    if (folds || !operand.is_static) type = language::common_type(type, operand.type());
  }
  for (const Number& operand : operands) {
    if (!operand.is_static || is_real(type) || operand.type() == DType::boolean) continue;
    if (is_real(operand.type())) return default_real;
    if (type == DType::boolean) type = DType::i32;
    if (!fits(operand, type)) type = DType::i64;
  }
  return type;
}

Number Arithmetic::apply(ir::Operator op, const std::vector<Number>& operands, const Span& span) const {
  if (checked) check_constants(op, operands, span);
  const DType type = operand_type(*this, op, operands);
  if (is_real(type) && is_bitwise(op))
    fail(span, "this operator works on integers, but an operand is real{}",
         op == ir::Operator::bit_xor ? "\na power is written `**`" : "");

  std::vector<ir::Expr> values;
  for (const Number& operand : operands) values.push_back(ir::cast(type, operand.expr));
  return {is_rounding(op) && !is_real(type) ? values[0] : ir::apply(op, values), all_static(operands)};
}

Number Arithmetic::select(const Number& condition, const Number& if_true, const Number& if_false) const {
  DType type = common_type({if_true, if_false});
  if (is_real(type) && if_true.is_static && if_false.is_static) type = default_real;

  // A selection computes nothing, so it can stay in a narrow type that holds both sides.
  const DType narrow = if_true.is_static ? if_false.type() : if_true.type();
  const auto holds = [&](const Number& side) { return side.is_static ? fits(side, narrow) : side.type() == narrow; };
  if (narrow != DType::boolean && ir::computing_type(narrow) == type && holds(if_true) && holds(if_false))
    type = narrow;

  const ir::Expr result =
      ir::apply(ir::Operator::select, {condition.expr, ir::cast(type, if_true.expr), ir::cast(type, if_false.expr)});
  return {result};
}

Number Arithmetic::reduce(ir::Reducer reducer, const std::vector<ir::Variable>& variables, const Number& condition,
                          const Number& term) const {
  using enum ir::Reducer;
  const DType alone = type_alone(term);
  DType type = alone == DType::boolean ? DType::i32 : alone;
  if (!is_real(type) && (reducer == sum || reducer == prod)) type = is_unsigned(type) ? DType::u64 : DType::i64;
  if (!is_real(type) && (reducer == mean || reducer == var)) type = default_real;

  const bool finds_position = reducer == argmax || reducer == argmin;
  const ir::Index position = finds_position && variables[0].extent() > 0 ? ir::Index(variables[0]) : 0;
  ir::Expr result = ir::reduce(reducer, variables, condition.expr, ir::cast(type, term.expr), position);
  if (alone == DType::boolean && (reducer == ir::Reducer::max || reducer == ir::Reducer::min)) {
    result = ir::apply(less, {ir::constant(type, int64_t{0}), result});
  }
  return {result};
}

}  // namespace kiln::language
