#pragma once

#include "templates/anchor.h"
#include "templates/evaluator.h"

namespace kiln::templates {

/// The most inputs that go through local memory. Any others are read as they lie.
inline constexpr int kMostStagedInputs = 2;

/// For a tiling in which a work-group's step is one neighbourhood on two axes: reads the inputs that lie along the
/// outer of the two in their own order, turns them in local memory, and gives `evaluator` the results.
void stage_turned_inputs(Evaluator& evaluator, const Anchor& anchor, const Tiling& tiling, const ir::Index& step);

}  // namespace kiln::templates
