#pragma once

#include <vector>

#include "ir/derivative.h"

namespace kiln::passes {

/// What one read adds to the gradient of a tensor: for every value of `variables`, `adjoint` goes to the element read.
struct Contribution {
  std::vector<ir::Variable> variables;
  ir::Expr read;  ///< An `Access`, inside the `Bind`s of any computed subscripts.
  ir::Adjoint adjoint;
};

/// The access inside a read.
const ir::Access& access_of(const ir::Expr& read);

/// What a contribution adds to the element at `indices`: the sum over the values of its variables that read it.
/// Variables that the indices determine outright are replaced, and the others are tied to them by equalities.
ir::Adjoint transpose(const Contribution& contribution, const std::vector<ir::Variable>& indices);

}  // namespace kiln::passes
