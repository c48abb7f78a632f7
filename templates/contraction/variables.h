#pragma once

#include <optional>

#include "templates/contraction/gemm.h"

/// The changes of variables under which a sum of products becomes a matrix product.
namespace kiln::templates::contraction {

/// What a factor is, but for its type.
const ir::Expr& before_cast(const ir::Expr& factor);

/// The same sum with no window in the given factor, where the other can take it: `x[h] * dy[h - r]`, summed over `h`,
/// is `x[i + r] * dy[i]`, summed over `i`.
ir::Expr slide_window_off(const ir::Program& program, const ir::Expr& sum, int factor);

/// The same sum over the taps that `lines` neighbouring results have between them, along the first window of the given
/// factor: `x[o + r]` becomes `x[o // lines * lines + u]`. Nothing if it has no window.
std::optional<ir::Expr> stack_lines(const ir::Expr& sum, int factor, int lines);

struct SplitDomain {
  ir::Substitution domain;
  std::optional<ir::Variable> merged;  ///< Chooses among the groups that the form merges.
};

/// Writes the domain in variables under which the divisions and remainders of stride phases and channel groups fold
/// away. Nothing if the form asks to fold phases or to merge groups, and there are none to.
std::optional<SplitDomain> split_domain(const std::vector<ir::Variable>& domain, const ir::Expr& sum, Form form);

}  // namespace kiln::templates::contraction
