#pragma once

#include <cstdlib>
#include <optional>

#include "templates/contraction/gemm.h"

/// The changes of variables under which a sum of products becomes a matrix product.
namespace kiln::templates::contraction {

/// What a factor is, but for its type.
const ir::Expr& before_cast(const ir::Expr& factor);

/// The same sum with no window in the given factor, where the other can take it: `x[h] * dy[h - r]`, summed over `h`,
/// is `x[i + r] * dy[i]`, summed over `i`.
ir::Expr slide_window_off(const ir::Program& program, const ir::Expr& sum, int factor);

struct SplitDomain {
  ir::Substitution domain;
  std::optional<ir::Variable> merged;  ///< Chooses among the groups that the form merges.
};

/// Writes the domain in variables under which the divisions and remainders of stride phases and channel groups fold
/// away. Nothing if the form asks to fold phases or to merge groups, and there are none to.
std::optional<SplitDomain> split_domain(const std::vector<ir::Variable>& domain, const ir::Expr& sum, Form form);

/// A subscript that moves by 1 along a variable of the domain, and by `step` along a summed one.
struct Window {
  ir::Variable position;  ///< Runs over the subscript's values, from its least.
  ir::Variable tap;
  int64_t step;

  int64_t halo() const { return std::abs(step) * (tap.extent() - 1); }
  /// The position of the first result's tap 0.
  int64_t first() const { return step < 0 ? halo() : 0; }
};

/// Writes the domain in terms of the positions and taps of up to `count` windows of the given factor, its last ones, so
/// that the factor no longer depends on those taps: with `o = p - r`, `x[o + r]` is `x[p]`.
std::vector<Window> spread_taps(ir::Substitution& domain, const ir::Expr& sum, int factor, int count);

}  // namespace kiln::templates::contraction
