#pragma once

#include <vector>

#include "codegen/prelude.h"
#include "codegen/syntax.h"

namespace kiln::codegen {

/// An operator with the language's meaning. `type` is the result's, and `right` is the last operand's value if that is
/// a constant, which often allows C's own operator.
Expression apply(ir::Operator op, DType type, std::vector<Expression> operands, const std::optional<ir::Scalar>& right,
                 Prelude& prelude);

}  // namespace kiln::codegen
