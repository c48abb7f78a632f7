#pragma once

#include <vector>

#include "compiler/schedules.h"
#include "ir/group.h"
#include "ir/kernel.h"
#include "kiln/inspect.hpp"
#include "plan/plan.h"

namespace kiln::compiler {

/// Every form that a program takes on its way to a plan.
struct Compilation {
  ir::Program program;  ///< As written, at the typical sizes.
  ir::FusedProgram fused;
  std::vector<Choice> schedules;     ///< For each group.
  std::vector<kir::Kernel> kernels;  ///< For each of the plan's launches.
  std::vector<std::size_t> group_of_kernel;
  Plan plan;
};

/// The whole compiler. It stops early once the stage `last` can be shown. The stage `tensor` ignores the target, and
/// `groups` includes the choice of their schedules.
Compilation run_pipeline(const Spec& spec, const Target& target, Stage last = Stage::launch);

/// The tensors that a caller passes.
Interface interface_of(const ir::Program& program);

}  // namespace kiln::compiler
