#pragma once

#include <optional>

#include "compiler/passes/inline.h"

namespace kiln::passes {

/// A reduction over whole rows that reads their statistics, as a loss over a softmax does, becomes two: one along each
/// row, which can run with the statistics, and one over the rows. `inlined` is `program` after `inline_producers`, and
/// shows what each reduction reads. Nothing if there is no such reduction.
std::optional<ir::Program> split_reductions(ir::Program program, const InlinedProgram& inlined);

}  // namespace kiln::passes
