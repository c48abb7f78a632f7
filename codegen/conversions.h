#pragma once

#include "codegen/prelude.h"
#include "codegen/syntax.h"

namespace kiln::codegen {

/// `op` is `cast` or `convert`, from any type to any other.
Expression conversion(ir::Operator op, DType type, const Expression& operand, Prelude& prelude);

/// A scalar of any type.
Expression constant(DType type, const ir::Scalar& value, Prelude& prelude);

}  // namespace kiln::codegen
