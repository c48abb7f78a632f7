#pragma once

#include <string>
#include <vector>

#include "compiler/language/bind.h"

namespace kiln::compiler {

/// Binds a request and differentiates it with respect to `inputs`. The request may also describe the tensors that only
/// the gradient has, such as `d_y` and `d_x`.
ir::Program bind_gradient(language::Request request, const std::vector<std::string>& inputs);

}  // namespace kiln::compiler
