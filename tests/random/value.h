#pragma once

#include <cstdint>
#include <string>

#include "kiln/dtype.hpp"
#include "tests/random/choices.h"

namespace kiln::random {

/// What a value may be besides a finite number. Each allows those before it.
enum class Special : std::uint8_t { none, nan, infinity };

/// An expression as source, with what is known of its values. Data are small whole numbers, so most arithmetic is exact
/// in any order, and must match the reference to the bit. Only exact values are compared or rounded to integers: a
/// rounding error could flip those.
struct Value {
  std::string text;
  double bound = 0;  ///< No finite value is larger in magnitude.
  double grain = 1;  ///< A power of two that divides every value, if they are exact.
  double error = 0;  ///< How far a right kernel can be from the reference.
  Special special = Special::none;

  bool exact() const { return error == 0; }
  Value written(std::string other_text) const { return {std::move(other_text), bound, grain, error, special}; }
};

/// The functions that generated programs call.
inline constexpr std::string_view kPrelude = "fn or_zero(v) = if isnan(v) then 0 else v\n";

/// With the infinities clamped to the bound.
Value bounded(const Value& a);
/// The same, and with 0 for NaN.
Value finite(const Value& a);

Value unary(Choices& choices, const Value& a);
Value binary(Choices& choices, const Value& a, const Value& b);
Value sum(const Value& a, const Value& b);
Value product(const Value& a, const Value& b);
Value choice(const std::string& condition, const Value& a, const Value& b);

/// The part of a reduction before its term.
struct Head {
  std::string text;  ///< Such as `i < 4, j < 3 where i < j`.
  double terms = 1;  ///< At most.
  bool one_index = false;
  bool may_be_empty = false;
};
Value summed(const Head& head, const Value& term);
/// By any reducer.
Value reduced(Choices& choices, const Head& head, const Value& term);

/// A type that an output can have without making its value doubtful.
DType output_type(Choices& choices, const Value& value);
/// What later statements read from such an output.
Value stored(DType type, Value value);
/// The distance between neighbouring values of a type, as a share of them. 0 for integers.
double precision_of(DType type);

}  // namespace kiln::random
