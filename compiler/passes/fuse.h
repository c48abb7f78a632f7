#pragma once

#include "ir/group.h"

namespace kiln::passes {

/// Decides which tensors are stored and which are computed where they are read, and lays out the stored intermediates.
/// Afterwards every group is as `ir::Group` describes, and no reduction is repeated along an index that it does not
/// use.
ir::FusedProgram fuse(const ir::Program& program);

}  // namespace kiln::passes
