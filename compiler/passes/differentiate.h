#pragma once

#include <string>
#include <vector>

#include "ir/program.h"

namespace kiln::passes {

/// For each order of differentiation, from the first: the inputs that it is taken with respect to.
using Orders = std::vector<std::vector<std::string>>;

/// The gradient of a program, by reverse-mode differentiation. It takes the original inputs and then `d_y` for each
/// real output `y`, and gives `d_x` for each `x` that is named; all of these are row-major. What it needs of the
/// forward computation it repeats. Each further order does the same to that gradient. Refuses a name that is not a real
/// input.
///
/// The transpose of an access is a constraint, so the gradients of a convolution come out as the very reductions that
/// one would write for them.
ir::Program differentiate(const ir::Program& program, const Orders& orders);

/// What the gradient with respect to a tensor is called. From the third order on, `d_` would repeat a name.
inline std::string gradient_name(const std::string& tensor, std::size_t order) {
  return (order <= 2 ? "d" : "d" + std::to_string(order)) + "_" + tensor;
}

}  // namespace kiln::passes
