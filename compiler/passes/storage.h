#pragma once

#include "ir/group.h"

namespace kiln::passes {

/// Gives each intermediate a dense layout whose order follows the tensor that it is mostly computed from.
void choose_layouts(ir::Program& program);

/// An output that would overwrite an input which is still needed is stored in the workspace instead, and copied out by
/// a group at the end.
void protect_inputs(ir::FusedProgram& fused);

}  // namespace kiln::passes
