#pragma once

#include <vector>

#include "compiler/language/value.h"

namespace kiln::language {

/// The type rules: builds operations on scalars, with every conversion explicit.
struct Arithmetic {
  DType default_real = DType::f32;  ///< Where a result is real but no operand has a real type.
  bool checked = false;             ///< Whether overflow and division by zero among constants are errors.

  /// Any operator but `select` and the conversions. `span` is for errors.
  Number apply(ir::Operator op, const std::vector<Number>& operands, const Span& span) const;
  Number select(const Number& condition, const Number& if_true, const Number& if_false) const;
  Number reduce(ir::Reducer reducer, const std::vector<ir::Variable>& variables, const Number& condition,
                const Number& term) const;

  /// The type that a value has when nothing else gives it one.
  DType type_alone(const Number& number) const;
  /// The type in which these operands meet.
  DType common_type(const std::vector<Number>& operands) const;
};

/// The type in which values of two types meet.
DType common_type(DType a, DType b);

Number cast(DType type, const Number& number);

}  // namespace kiln::language
