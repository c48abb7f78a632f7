#include "codegen/syntax.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "codegen/text.h"
#include "support/error.h"

namespace kiln::codegen {
namespace {

constexpr std::string_view kTypeNames[] = {"ushort", "ushort", "float", "double", "char",  "uchar", "short",
                                           "ushort", "int",    "uint",  "long",   "ulong", "bool"};

Precedence precedence_of(std::string_view sign) {
  if (sign == "*" || sign == "/" || sign == "%") return Precedence::product;
  if (sign == "+" || sign == "-") return Precedence::sum;
  return sign == "&" || sign == "|" || sign == "^" || sign == "<<" || sign == ">>" ? Precedence::bitwise
                                                                                   : Precedence::comparison;
}

std::string real_text(DType type, double value) {
  const bool single = type == DType::f32;
  if (single) value = static_cast<float>(value);
  if (std::isnan(value)) return single ? "NAN" : "(double)NAN";
  if (std::isinf(value)) return fmt::format("{}{}INFINITY", value < 0 ? "-" : "", single ? "" : "(double)");
  std::string digits = single ? fmt::to_string(static_cast<float>(value)) : fmt::to_string(value);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return single ? digits + 'f' : digits;
}

std::string integer_text(DType type, std::int64_t value) {
  if (type == DType::boolean) return value != 0 ? "true" : "false";
  if (size_of(type) < 4) return fmt::format("({}){}", type_name({type}), value);
  const char* width = size_of(type) == 8 ? "L" : "";
  if (is_unsigned(type)) return fmt::format("{}u{}", static_cast<std::uint64_t>(value), width);
  // The lowest number has no literal: its magnitude is out of range.
  if (ir::Scalar{value} == ir::lowest(type)) return fmt::format("({}{} - 1)", value + 1, width);
  return fmt::format("{}{}", value, width);
}

/// As a part of a vector literal.
std::string lane_text(const Expression& part) {
  const bool is_truth = part.type == kir::Type{DType::boolean};
  if (!is_truth) return part.text;
  return part.text == "true" ? "-1" : part.text == "false" ? "0" : "-(int)" + part.at(Precedence::unary);
}

}  // namespace

std::string type_name(kir::Type type) {
  const std::string_view element = kTypeNames[static_cast<std::size_t>(type.element)];
  if (type.lanes == 1) return std::string(element);
  return fmt::format("{}{}", type.element == DType::boolean ? "int" : element, type.lanes);
}

DType storage_type(DType type) { return type == DType::boolean ? DType::u8 : type; }

DType integer_type(int bytes, bool is_signed) {
  constexpr DType kIntegers[][2] = {
      {DType::u8, DType::i8}, {DType::u16, DType::i16}, {DType::u32, DType::i32}, {DType::u64, DType::i64}};
  return kIntegers[std::countr_zero(static_cast<unsigned>(bytes))][is_signed ? 1 : 0];
}

std::string_view space_name(kir::Space space) {
  constexpr std::string_view kNames[] = {"global", "local", "private"};
  return kNames[static_cast<std::size_t>(space)];
}

Expression literal(DType type, const ir::Scalar& value) {
  std::string text =
      is_real(type) ? real_text(type, std::get<double>(value)) : integer_text(type, std::get<std::int64_t>(value));
  const bool has_prefix = text.front() == '-' || (text.front() == '(' && text.back() != ')');
  return {std::move(text), {type}, has_prefix ? Precedence::unary : Precedence::postfix};
}

Expression call(std::string_view function, std::span<const Expression> arguments, kir::Type result) {
  std::vector<std::string> texts;
  for (const Expression& argument : arguments) texts.push_back(argument.text);
  return {fmt::format("{}({})", function, join(texts)), result};
}

Expression prefix(std::string_view sign, const Expression& operand) {
  return {std::string(sign) + operand.at(Precedence::postfix), operand.type, Precedence::unary};
}

Expression infix(const Expression& left, std::string_view sign, const Expression& right) {
  const Precedence own = precedence_of(sign);
  // Few readers know how C ranks its bitwise operators, so their operands are bracketed, but in a chain of one.
  const Precedence tighter = own == Precedence::bitwise || own == Precedence::product ? Precedence::unary
                             : own == Precedence::sum                                 ? Precedence::product
                                                                                      : Precedence::sum;
  const bool is_chain = own >= Precedence::sum || ((sign == "|" || sign == "&") && left.sign == sign);
  return {fmt::format("{} {} {}", left.at(is_chain ? own : tighter), sign, right.at(tighter)),
          {left.type.element, std::max(left.type.lanes, right.type.lanes)},
          own,
          sign};
}

Expression compare(const Expression& left, std::string_view sign, const Expression& right) {
  Expression test = infix(left, sign, right);
  const bool gives_int = !test.is_vector() || size_of(left.type.element) == 4 || left.type.element == DType::boolean;
  if (!gives_int) test = c_cast(DType::i32, test);
  test.type.element = DType::boolean;
  return test;
}

Expression conditional(const Expression& condition, const Expression& if_true, const Expression& if_false) {
  const DType element = if_true.type.element;
  const int lanes = std::max({condition.type.lanes, if_true.type.lanes, if_false.type.lanes});
  // A vector of conditions must have lanes as wide as those that it chooses between.
  const int bytes = element == DType::boolean ? 4 : size_of(element);
  const Expression test =
      condition.is_vector() && bytes != 4 ? c_cast(integer_type(bytes, true), condition) : condition;
  const bool may_mix = size_of(element) >= 4 && (if_true.is_vector() || if_false.is_vector());
  const auto side = [&](const Expression& value) {
    return (may_mix ? value : widen(value, lanes)).at(Precedence::bitwise);
  };
  return {fmt::format("{} ? {} : {}", test.at(Precedence::bitwise), side(if_true), side(if_false)),
          {element, lanes},
          Precedence::conditional};
}

Expression c_cast(DType type, const Expression& operand) {
  const kir::Type result{type, operand.type.lanes};
  if (operand.is_vector()) return call("convert_" + type_name(result), {&operand, 1}, result);
  return {fmt::format("({}){}", type_name(result), operand.at(Precedence::unary)), result, Precedence::unary};
}

Expression widen(const Expression& value, int lanes) {
  if (value.type.lanes == lanes) return value;
  ensure(!value.is_vector(), "vectors of different lengths meet");
  const kir::Type type{value.type.element, lanes};
  return {fmt::format("({})({})", type_name(type), lane_text(value)), type, Precedence::unary};
}

Expression swizzle(const Expression& vector, std::span<const int> lanes) {
  const int count = static_cast<int>(lanes.size());
  std::string digits;
  for (const int lane : lanes) digits += fmt::format("{:x}", lane);
  const bool is_whole = count == vector.type.lanes && std::string_view("0123456789abcdef").starts_with(digits);
  if (!vector.is_vector() || is_whole) return vector;
  const Expression part{vector.at(Precedence::postfix) + ".s" + digits, {vector.type.element, count}};
  return part.type == kir::Type{DType::boolean} ? compare(part, "<", literal(DType::i32, 0)) : part;
}

Expression slice(const Expression& vector, int first, int count) {
  std::vector<int> lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return swizzle(vector, lanes);
}

Expression concatenate(std::span<const Expression> parts) {
  if (parts.size() == 1) return parts.front();
  kir::Type type{parts.front().type.element, 0};
  std::vector<std::string> texts;
  for (const Expression& part : parts) {
    type.lanes += part.type.lanes;
    texts.push_back(lane_text(part));
  }
  return {fmt::format("({})({})", type_name(type), join(texts)), type, Precedence::unary};
}

}  // namespace kiln::codegen
