#pragma once

#include "ir/group.h"

namespace kiln::passes {

/// The last step of fusion. A group of sums that goes over the same points as its neighbour, which is pointwise or of
/// rows, is no longer a group of its own, but that one's `totals`.
void attach_totals(ir::FusedProgram& fused);

}  // namespace kiln::passes
