#include "codegen/operators.h"

#include <algorithm>
#include <bit>

#include "codegen/conversions.h"
#include "support/error.h"

namespace kiln::codegen {
namespace {

using ir::Operator;

/// C's operators. They serve wherever the tables of helpers have no row.
constexpr std::pair<Operator, std::string_view> kSigns[] = {
    {Operator::add, "+"},     {Operator::subtract, "-"},    {Operator::multiply, "*"}, {Operator::divide, "/"},
    {Operator::bit_and, "&"}, {Operator::bit_or, "|"},      {Operator::bit_xor, "^"},  {Operator::less, "<"},
    {Operator::equal, "=="},  {Operator::less_equal, "<="}, {Operator::negate, "-"},   {Operator::not_equal, "!="},
    {Operator::bit_not, "~"},
};

bool is_logical(Operator op) {
  return op == Operator::bit_and || op == Operator::bit_or || op == Operator::bit_xor || op == Operator::bit_not ||
         op == Operator::equal || op == Operator::not_equal;
}

/// Divisions and shifts of integers by constants for which C and the language agree.
std::optional<Expression> by_constant(Operator op, const Expression& left, std::int64_t right) {
  const DType type = left.type.element;
  const auto with = [&](std::string_view sign, std::int64_t number) {
    return infix(left, sign, literal(type, number));
  };
  if (op == Operator::floor_divide || op == Operator::remainder) {
    const bool divides = op == Operator::floor_divide;
    const auto divisor = static_cast<std::uint64_t>(right);
    if (is_unsigned(type) && right != 0) return with(divides ? "/" : "%", right);
    if (right > 0 && std::has_single_bit(divisor))
      return divides ? with(">>", std::countr_zero(divisor)) : with("&", right - 1);
  }
  if (right < 0 || right >= std::int64_t{8} * size_of(type)) return std::nullopt;
  if (op == Operator::shift_right) return with(">>", right);
  if (op == Operator::shift_left && is_unsigned(type)) return with("<<", right);
  return std::nullopt;
}

/// Arithmetic on booleans is that of one-bit integers.
Expression on_bits(Operator op, std::vector<Expression> operands, Prelude& prelude) {
  for (Expression& operand : operands) operand = conversion(Operator::cast, DType::u32, operand, prelude);
  if (ir::info(op).is_test) return apply(op, DType::boolean, std::move(operands), {}, prelude);
  const Expression number = apply(op, DType::u32, std::move(operands), {}, prelude);
  return conversion(Operator::cast, DType::boolean, infix(number, "&", literal(DType::u32, 1)), prelude);
}

Expression classify(Operator op, const Expression& operand) {
  const DType type = operand.type.element;
  if (!is_real(type)) return literal(DType::boolean, 0);
  if (op == Operator::isnan) return compare(operand, "!=", operand);
  return compare(call("fabs", {&operand, 1}, operand.type), "==", literal(type, ir::highest(type)));
}

Expression lookup(DType element, const std::vector<Expression>& operands, Prelude& prelude) {
  const kir::Type type{element, operands[0].type.lanes};
  std::vector<std::string> entries;
  for (const Expression& entry : std::span(operands).subspan(1)) entries.push_back(entry.text);
  const std::string table = prelude.table(element, join(entries));
  const std::string text =
      fmt::format("$T $self(uint$N place) {{ return ($T)($each({}[min(place@, {}u)])); }}", table, entries.size() - 1);
  return call(prelude.define("from_" + table, type, text), {operands.data(), 1}, type);
}

}  // namespace

Expression apply(Operator op, DType type, std::vector<Expression> operands, const std::optional<ir::Scalar>& right,
                 Prelude& prelude) {
  if (op == Operator::cast || op == Operator::convert) return conversion(op, type, operands[0], prelude);
  if (op == Operator::select) return conditional(operands[0], operands[1], operands[2]);
  if (op == Operator::lookup) return lookup(type, operands, prelude);
  if (op == Operator::isnan || op == Operator::isinf) return classify(op, operands[0]);
  const kir::Type common{operands[0].type.element, std::max(operands.front().type.lanes, operands.back().type.lanes)};
  const bool on_booleans = common.element == DType::boolean;
  if (on_booleans && !is_logical(op)) return on_bits(op, std::move(operands), prelude);
  if (right && is_integer(common.element)) {
    if (std::optional<Expression> plain = by_constant(op, operands[0], std::get<std::int64_t>(*right))) return *plain;
  }

  const ir::OperatorInfo& info = ir::info(op);
  const bool is_helper = prelude.has(info.name, common);
  if (is_helper || on_booleans) {
    for (Expression& operand : operands) operand = widen(operand, common.lanes);
  }
  if (is_helper) return call(prelude.use(info.name, common), operands, common);

  const auto* row = std::ranges::find(kSigns, op, &std::pair<Operator, std::string_view>::first);
  if (row == std::end(kSigns)) {
    ensure(is_integer(type) && info.arity == 1, "an operator has no spelling");
    return operands[0];  // An integer is its own rounding, and an unsigned one its own magnitude.
  }
  if (info.arity == 1) return prefix(common == kir::Type{DType::boolean} ? "!" : row->second, operands[0]);
  return (info.is_test ? compare : infix)(operands[0], row->second, operands[1]);
}

}  // namespace kiln::codegen
