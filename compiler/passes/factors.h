#pragma once

#include "ir/group.h"

namespace kiln::passes {

/// Makes a product of two operands of each sum whose factors allow that, as `x[m, k] * w[n, k] * scale[k] / 8` does.
/// Constants move out of the sum, and any other factor joins an operand that has all its indices.
void pair_factors(ir::FusedProgram& fused);

}  // namespace kiln::passes
