#pragma once

#include <vector>

#include "templates/contraction/gemm.h"

namespace kiln::templates::contraction {

/// A factor of the product and the conditions that were given to it, in terms of the axes.
struct Factor {
  ir::Expr value;
  std::vector<ir::Condition> conditions;

  bool uses(const ir::Variable& variable) const;
  Factor substitute(const ir::Substitution& substitution) const;
};

/// An operand's value, or 0 where its conditions fail.
ir::Expr guarded_value(const Operand& operand);

/// Finds the factor's windows, and marks the axes that they make indivisible. Past the end of an axis, the operand
/// holds harmless values.
Operand left_operand(const ir::Program& program, const Factor& factor, std::vector<Axis>& axes);

/// Past the end of a depth axis the operand is 0, which cancels whatever the left one holds there.
Operand right_operand(const ir::Program& program, Factor factor, const std::vector<Axis>& axes);

/// Roughly what it takes to compute these nodes once.
int instructions(std::span<const ir::Expr> nodes);

}  // namespace kiln::templates::contraction
