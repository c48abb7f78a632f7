#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "kiln/dtype.hpp"

namespace kiln::ir {

/// The element-wise operations of both IRs, with the meaning that the language gives them.
///
/// Operands have one type, which is the result's, and it is a computing type (see `computing_type`). The exceptions:
/// tests give `boolean`; `select` takes a `boolean` first and chooses among values of any type; conversions take any
/// type to any other. The `bit_` operators are also the logical ones, on `boolean`.
///
/// A shift by a negative count, or by the type's width or more, shifts every bit out. An integer to a negative power is
/// the real result, truncated, and 0 for a base of 0.
// clang-format off
enum class Operator : std::uint8_t {
  add, subtract, multiply, divide, floor_divide, remainder, pow, min, max, atan2,
  bit_and, bit_or, bit_xor, shift_left, shift_right,
  less, less_equal, equal, not_equal,
  negate, bit_not, abs, floor, ceil, round, sqrt, rsqrt, cbrt, exp, exp2, expm1, log, log2, log10, log1p,
  sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, erf, erfc, isnan, isinf,
  select,
  lookup,   ///< (position, entries...): the constant at a `u32` position, or the last one if that is past the end.
  cast,     ///< Real to integer truncates and saturates, with NaN giving 0; integer to integer wraps.
  convert,  ///< As into an output: to an integer by rounding to nearest even and saturating. Otherwise a `cast`.
  /// (value, argument, slope): the value, whose derivative is the slope times the argument's. It carries a derivative
  /// that a `fn` states as far as differentiation, which removes it.
  with_slope,
};
// clang-format on

struct OperatorInfo {
  std::string_view name;  ///< The enumerator's.
  int arity;              ///< The least, for `lookup`.
  bool is_test;           ///< Whether the result is `boolean`.
  int cost;               ///< Roughly, in instructions.
};
const OperatorInfo& info(Operator op);

/// A value of some `DType`: a `double` for the reals, and otherwise an `int64_t` (`u64` by its bits, `boolean` 0 or 1).
using Scalar = std::variant<std::int64_t, double>;

/// The type in which values of `type` are computed: `f32` for the 16-bit reals, `i32` for narrower integers.
DType computing_type(DType type);

/// The one definition of what operators compute, for constant folding and for the interpreter. `operand_type` is the
/// last operand's. Integers wrap to their type. Reals are computed in `f64`, and only a conversion rounds them.
Scalar compute(Operator op, DType type, DType operand_type, std::span<const Scalar> operands);

/// The least and the greatest value of a type: infinities for the reals.
Scalar lowest(DType type);
Scalar highest(DType type);

}  // namespace kiln::ir
