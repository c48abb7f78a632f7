#pragma once

#include "ir/program.h"

namespace kiln::passes {

/// Writes out the terms of each short reduction that only feeds other reductions, if computing it there costs less
/// than storing it: the coordinates of a distance, or the first half of a separable filter. It is then a pointwise
/// intermediate like any other. Likewise the lines of a sliding box, which neighbouring results can then share. The
/// program's reductions must be outlined.
ir::Program unroll_inner_reductions(ir::Program program);

}  // namespace kiln::passes
