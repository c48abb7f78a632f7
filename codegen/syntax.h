#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ir/kernel.h"

/// The types and expressions of OpenCL C. A 16-bit real is held as a `ushort`, since few drivers have `half`. A
/// boolean is a `bool` as a scalar, and an `int` of 0 or -1 as a lane of a vector.
namespace kiln::codegen {

std::string type_name(kir::Type type);
/// The type that holds such elements in memory.
DType storage_type(DType type);
DType integer_type(int bytes, bool is_signed);
std::string_view space_name(kir::Space space);

/// Loosest first.
enum class Precedence : std::uint8_t { conditional, bitwise, comparison, sum, product, unary, postfix };

struct Expression {
  std::string text;
  kir::Type type;  ///< A scalar also stands for a vector whose lanes are all the same.
  Precedence precedence = Precedence::postfix;
  std::string_view sign;  ///< Of its outermost operator, if that is infix.

  bool is_vector() const { return type.lanes > 1; }
  /// The text, in parentheses if it binds less tightly than `least`.
  std::string at(Precedence least) const { return precedence < least ? '(' + text + ')' : text; }
};

/// A scalar that reads back as exactly `value`. The type is no 16-bit real.
Expression literal(DType type, const ir::Scalar& value);
Expression call(std::string_view function, std::span<const Expression> arguments, kir::Type result);
Expression prefix(std::string_view sign, const Expression& operand);
Expression infix(const Expression& left, std::string_view sign, const Expression& right);
/// A test, with the result that a boolean has.
Expression compare(const Expression& left, std::string_view sign, const Expression& right);
Expression conditional(const Expression& condition, const Expression& if_true, const Expression& if_false);

/// C's own conversion between numbers: it wraps integers, and real to integer is undefined out of range.
Expression c_cast(DType type, const Expression& operand);
/// A true vector of `lanes` lanes, even if `value` is a scalar.
Expression widen(const Expression& value, int lanes);
/// Some lanes of a vector, in any order. Of a scalar, that scalar.
Expression swizzle(const Expression& vector, std::span<const int> lanes);
Expression slice(const Expression& vector, int first, int count);
Expression concatenate(std::span<const Expression> parts);

}  // namespace kiln::codegen
