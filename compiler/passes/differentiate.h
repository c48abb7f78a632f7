#pragma once

#include <string>
#include <vector>

#include "ir/program.h"

namespace kiln::passes {

/// The gradient of a program, by reverse-mode differentiation. It takes the original inputs and then `d_y` for each
/// real output `y`, and gives `d_x` for each `x` in `inputs`; all of these are row-major. What it needs of the forward
/// computation it repeats. Refuses a name that is not a real input.
///
/// The transpose of an access is a constraint, so the gradients of a convolution come out as the very reductions that
/// one would write for them.
ir::Program differentiate(const ir::Program& program, const std::vector<std::string>& inputs);

/// What the gradient with respect to a tensor is called.
inline std::string gradient_name(const std::string& tensor) { return "d_" + tensor; }

}  // namespace kiln::passes
