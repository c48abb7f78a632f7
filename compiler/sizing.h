#pragma once

#include <string>
#include <vector>

#include "ir/program.h"
#include "plan/sizing.h"

namespace kiln::compiler {

/// The run-time sizes of a program, and how its tensors and requirements follow them. `typical` is the same program at
/// the typical sizes.
Sizing sizing_of(const ir::Program& program, const ir::Program& typical);

/// Which of the run-time sizes has this name.
int number_of(const std::string& size, const Sizing& sizing);

/// An index that uses nothing but those sizes.
Formula formula_of(const ir::Index& index, const Sizing& sizing);

}  // namespace kiln::compiler
