#pragma once

#include "ir/program.h"

namespace kiln::passes {

/// Gives every real reduction a tensor of its own. Afterwards a definition is either one such reduction, or has none.
ir::Program lift_reductions(const ir::Program& program);

}  // namespace kiln::passes
