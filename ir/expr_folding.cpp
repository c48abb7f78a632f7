// The functions that make expressions, and what they fold.

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "ir/checked.h"
#include "ir/expr_node.h"
#include "support/error.h"

namespace kiln::ir {
namespace {

/// An index shares nothing when it is written out, so larger arithmetic stays a graph of `Apply`s.
constexpr int kMaxIndexSize = 256;

Expr number(DType type, int64_t value) { return constant(type, value); }

bool is_number(const Expr& expr, int64_t value) {
  const auto* node = expr.as<Constant>();
  if (node == nullptr) return false;
  return is_real(expr.type()) ? node->value == Scalar(static_cast<double>(value)) : node->value == Scalar(value);
}

/// The operand of `expr`, if that applies the unary operator `op`.
const Expr* operand_of(Operator op, const Expr& expr) {
  const auto* node = expr.as<Apply>();
  return node != nullptr && node->op == op ? node->operands.data() : nullptr;
}

std::optional<Expr> fold_constants(Operator op, DType type, const std::vector<Expr>& operands) {
  std::vector<Scalar> values;
  for (const Expr& operand : operands) {
    const auto* node = operand.as<Constant>();
    if (node == nullptr) return std::nullopt;
    values.push_back(node->value);
  }
  return constant(type, compute(op, type, operands.back().type(), values));
}

std::optional<Index> index_by_constant(Operator op, const Index& a, int64_t b) {
  const bool is_shift = b >= 0 && b < 63;
  switch (op) {
    case Operator::floor_divide:
      return b > 0 ? a / b : b == 0 ? 0 : -a / checked::multiply(b, -1);
    case Operator::remainder:
      return b > 0 ? a % b : b == 0 ? 0 : -(-a % checked::multiply(b, -1));
    case Operator::shift_left:
      return is_shift ? std::optional(a * (int64_t{1} << b)) : std::nullopt;
    case Operator::shift_right:
      return is_shift ? std::optional(a / (int64_t{1} << b)) : std::nullopt;
    case Operator::bit_and:
      if (b < 0 || !std::has_single_bit(static_cast<std::uint64_t>(b) + 1)) return std::nullopt;
      return a % checked::add(b, 1);
    default:
      return std::nullopt;
  }
}

std::optional<Index> index_arithmetic(Operator op, const Index& a, const Index& b) {
  switch (op) {  // clang-format off
    case Operator::add: return a + b;
    case Operator::subtract: return a - b;
    case Operator::multiply: return a.size() * b.size() <= kMaxIndexSize ? std::optional(a * b) : std::nullopt;
    case Operator::negate: return -a;
    case Operator::abs: return max(a, -a);
    case Operator::min: return min(a, b);
    case Operator::max: return max(a, b);
    default: return b.terms().empty() ? index_by_constant(op, a, b.constant()) : std::nullopt;
  }  // clang-format on
}

std::optional<Expr> index_comparison(Operator op, const Index& a, const Index& b) {
  const Interval left = a.range();
  const Interval right = b.range();
  // Ranges that do not meet decide it, even where the difference would overflow.
  if (!left.empty() && !right.empty() && (left.high < right.low || right.high < left.low)) {
    const std::array<Scalar, 2> samples = {left.low, right.low};
    return constant(DType::boolean, compute(op, DType::boolean, DType::i64, samples));
  }
  switch (op) {  // clang-format off
    case Operator::less: return test(Condition::less(a, b));
    case Operator::less_equal: return test(Condition::non_negative(b - a));
    case Operator::equal: return test(Condition::zero(a - b));
    case Operator::not_equal: return ir::apply(Operator::bit_not, {test(Condition::zero(a - b))});
    default: return std::nullopt;
  }  // clang-format on
}

std::optional<Expr> fold_indices(Operator op, const std::vector<Expr>& operands) {
  const std::optional<Index> a = as_index(operands.front());
  const std::optional<Index> b = as_index(operands.back());
  if (!a || !b || a->size() > kMaxIndexSize || b->size() > kMaxIndexSize) return std::nullopt;
  const auto fold = [&]() -> std::optional<Expr> {
    if (info(op).is_test) return index_comparison(op, *a, *b);
    const std::optional<Index> result = index_arithmetic(op, *a, *b);
    return result ? std::optional(index_value(*result)) : std::nullopt;
  };
  return checked::attempt(fold).value_or(std::nullopt);
}

std::optional<Expr> fold_logic(Operator op, const Expr& a, const Expr& b) {
  if (op == Operator::bit_not) {
    const auto* node = a.as<Test>();
    const std::optional<Condition> opposite = node != nullptr ? node->condition.negated() : std::nullopt;
    return opposite ? std::optional(test(*opposite)) : std::nullopt;
  }
  if (op != Operator::bit_and && op != Operator::bit_or) return std::nullopt;
  const int64_t neutral = op == Operator::bit_and ? 1 : 0;
  if (is_number(a, neutral) || is_number(b, 1 - neutral)) return b;
  if (is_number(b, neutral) || is_number(a, 1 - neutral) || a == b) return a;
  return std::nullopt;
}

std::optional<Expr> fold_power(const Expr& base, const Expr& exponent) {
  const auto times = [](const Expr& a, const Expr& b) { return ir::apply(Operator::multiply, {a, b}); };
  if (is_number(exponent, 0)) return number(base.type(), 1);
  if (is_number(exponent, 1)) return base;
  if (is_number(exponent, 2)) return times(base, base);
  if (is_number(exponent, 3)) return times(times(base, base), base);
  if (is_number(exponent, 4)) return times(times(base, base), times(base, base));
  return std::nullopt;
}

std::optional<Expr> fold_identities(Operator op, const Expr& a, const Expr& b) {
  const auto either = [&](int64_t neutral) -> std::optional<Expr> {
    if (is_number(a, neutral)) return b;
    return is_number(b, neutral) ? std::optional(a) : std::nullopt;
  };
  switch (op) {
    case Operator::add:
      return either(0);
    case Operator::multiply:
      return either(1);
    case Operator::subtract:
      return is_number(b, 0) ? std::optional(a) : std::nullopt;
    case Operator::divide:
      return is_number(b, 1) ? std::optional(a) : std::nullopt;
    case Operator::pow:
      return fold_power(a, b);
    case Operator::negate:
    case Operator::bit_not:
      return operand_of(op, a) != nullptr ? std::optional(*operand_of(op, a)) : std::nullopt;
    default:
      return std::nullopt;
  }
}

Expr selection(std::vector<Expr> operands) {
  if (is_number(operands[0], 0)) return operands[2];
  if (is_number(operands[0], 1) || operands[1] == operands[2]) return operands[1];
  const DType type = operands[1].type();
  return make_node(Apply{Operator::select, std::move(operands)}, type);
}

Expr lookup(std::vector<Expr> operands) {
  const DType type = operands.back().type();
  const std::optional<Expr> folded = fold_constants(Operator::lookup, type, operands);
  return folded ? *folded : make_node(Apply{Operator::lookup, std::move(operands)}, type);
}

/// Whether `wide` holds every value of `narrow`.
bool widens(DType narrow, DType wide) {
  if (narrow == DType::boolean) return true;
  if (is_real(narrow) != is_real(wide) || size_of(narrow) >= size_of(wide)) return false;
  return is_unsigned(narrow) || !is_unsigned(wide);
}

Expr conversion(Operator op, DType type, const Expr& value) {
  if (value.type() == type) return value;
  if (std::optional<Expr> folded = fold_constants(op, type, {value})) return *folded;
  const Expr* source = operand_of(Operator::cast, value);
  if (source != nullptr && source->type() == type && widens(type, value.type())) return *source;
  const bool rounds_or_saturates = is_integer(type) && !widens(value.type(), type);
  return make_node(Apply{rounds_or_saturates ? op : Operator::cast, {value}}, type);
}

bool gives_position(Reducer reducer) { return reducer == Reducer::argmax || reducer == Reducer::argmin; }

Expr over_no_terms(Reducer reducer, DType type) {
  switch (reducer) {  // clang-format off
    case Reducer::sum: return number(type, 0);
    case Reducer::prod: return number(type, 1);
    case Reducer::max: return constant(type, lowest(type));
    case Reducer::min: return constant(type, highest(type));
    case Reducer::mean: case Reducer::var: return constant(type, std::numeric_limits<double>::quiet_NaN());
    default: return number(DType::i64, -1);
  }  // clang-format on
}

Expr over_one_term(Reducer reducer, const Expr& term, const Index& position) {
  if (gives_position(reducer)) return index_value(position);
  return reducer == Reducer::var ? ir::apply(Operator::subtract, {term, term}) : term;
}

}  // namespace

Expr constant(DType type, Scalar value) {
  const DType given = std::holds_alternative<double>(value) ? DType::f64 : DType::i64;
  return make_node(Constant{compute(Operator::cast, type, given, {&value, 1})}, type);
}

Expr boolean(bool value) { return number(DType::boolean, value ? 1 : 0); }

Expr index_value(const Index& index) {
  return index.terms().empty() ? number(DType::i64, index.constant()) : make_node(IndexValue{index}, DType::i64);
}

Expr test(const Condition& condition) {
  const std::optional<bool> truth = condition.decide();
  return truth ? boolean(*truth) : make_node(Test{condition}, DType::boolean);
}

Expr access(TensorId tensor, DType type, std::vector<Index> subscripts) {
  return make_node(Access{tensor, std::move(subscripts)}, type);
}

Expr apply(Operator op, std::vector<Expr> operands) {
  ensure(op != Operator::cast && op != Operator::convert, "a conversion is applied without a type");
  if (op == Operator::lookup) return lookup(std::move(operands));
  ensure(std::ssize(operands) == info(op).arity, "an operator has the wrong number of operands");
  const Expr& a = operands[op == Operator::select ? 1 : 0];
  const Expr& b = operands.back();
  ensure(a.type() == b.type(), "the operands of an operator differ in type");
  if (op == Operator::select) return selection(std::move(operands));
  const DType type = info(op).is_test ? DType::boolean : a.type();
  std::optional<Expr> folded = fold_constants(op, type, operands);
  if (!folded) folded = fold_indices(op, operands);
  if (!folded) folded = a.type() == DType::boolean ? fold_logic(op, a, b) : std::nullopt;
  if (!folded) folded = fold_identities(op, a, b);
  return folded ? *folded : make_node(Apply{op, std::move(operands)}, type);
}

Expr cast(DType type, const Expr& value) { return conversion(Operator::cast, type, value); }
Expr convert(DType type, const Expr& value) { return conversion(Operator::convert, type, value); }

Expr bind(const Variable& variable, const Expr& value, const Expr& body) {
  if (!body.uses(variable)) return body;
  if (const std::optional<Index> index = as_index(cast(DType::i64, value))) {
    if (const auto direct = checked::attempt([&] { return substitute(body, {{variable, *index}}); })) return *direct;
  }
  return make_node(Bind{variable, value, body}, body.type());
}

Expr reduce(Reducer reducer, std::vector<Variable> variables, const Expr& condition, const Expr& term,
            const Index& position) {
  return reduce({reducer, std::move(variables), condition, term, position});
}

Expr reduce(Reduce node) {
  const DType type = node.term.type();
  const auto is_empty = [](const Variable& each) { return each.range().empty(); };
  if (std::ranges::any_of(node.variables, is_empty) || is_number(node.condition, 0))
    return over_no_terms(node.reducer, type);
  std::erase_if(node.variables, [](const Variable& each) { return each.extent() == 1; });
  if (node.variables.empty()) {
    return selection(
        {node.condition, over_one_term(node.reducer, node.term, node.position), over_no_terms(node.reducer, type)});
  }
  const bool positional = gives_position(node.reducer);
  if (!positional) node.position = 0;
  return make_node(std::move(node), positional ? DType::i64 : type);
}

}  // namespace kiln::ir
