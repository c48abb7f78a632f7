#pragma once

#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "ir/expr.h"

namespace kiln::ir {

/// A part of a gradient: `value` where all of `guards` hold, and exactly 0 elsewhere. Keeping the guards outside is
/// what stops the NaN of an untaken branch from leaking, and it keeps accesses in `value` under the guards they need.
struct Adjoint {
  std::vector<Expr> guards;
  Expr value;
};

/// One step of reverse-mode differentiation: spreads `seed`, the gradient of `value`, over the leaves for which
/// `is_active` holds. A leaf is a real node that is no `Apply`, and it may be listed several times.
std::vector<std::pair<Expr, Adjoint>> pull_back(const Expr& value, const Adjoint& seed,
                                                const std::function<bool(const Expr&)>& is_active);

/// The sum of the parts as one expression.
Expr total(std::span<const Adjoint> parts, DType type);

/// Replaces every `with_slope` by its value.
Expr without_slopes(const Expr& expr);

}  // namespace kiln::ir
