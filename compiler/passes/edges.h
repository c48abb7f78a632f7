#pragma once

#include "ir/group.h"

namespace kiln::passes {

/// Turns each read that repeats the edge of an image's lines, such as `x[i, clamp(j + r, 0, W - 1)]`, into a choice
/// between the plain read and the two ends. Neighbouring points then read neighbouring elements, which can be vectors.
void select_edges(ir::FusedProgram& fused);

}  // namespace kiln::passes
