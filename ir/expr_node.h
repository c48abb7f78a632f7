#pragma once

#include "ir/expr.h"

namespace kiln::ir {

/// A node as it is given, with no folding. For the functions that make expressions.
Expr make_node(decltype(ExprNode::kind) kind, DType type);

}  // namespace kiln::ir
