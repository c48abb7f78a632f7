#pragma once

#include "templates/anchor.h"
#include "templates/evaluator.h"

namespace kiln::templates {

/// The most inputs that go through local memory. Any others are read as they lie.
inline constexpr int kMostStagedInputs = 2;

/// For a tiling in which a work-group's step is one neighbourhood on two axes: reads the inputs that lie along the
/// outer of the two in their own order, turns them in local memory, and gives `evaluator` the results.
void stage_turned_inputs(Evaluator& evaluator, const Anchor& anchor, const Tiling& tiling, const ir::Index& step);

/// An input that has been copied to a buffer in which it lies as the output does.
struct Turned {
  ir::Expr access;
  Region region;
  ir::Index position;
};

/// For a CPU's work-group whose steps, from `first_step` on, cover one neighbourhood: turns what it will read of the
/// inputs that lie across the output. Both those and the output are then walked in long runs.
std::vector<Turned> turn_inputs(Emitter& emitter, const Anchor& anchor, const Tiling& tiling,
                                const ir::Index& first_step, int vector_width);

}  // namespace kiln::templates
