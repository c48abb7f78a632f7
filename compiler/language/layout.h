#pragma once

#include <string_view>

#include "compiler/language/bind.h"

namespace kiln::language {

/// Refuses a shape with a negative size, or past the limits on rank and bytes.
void check_shape(std::string_view name, DType dtype, const Shape& shape);

/// Gives an input or an output, whose type and shape are known, the layout that a request asks for. Refuses a request
/// that contradicts them, and an output with two elements at one address.
void conform(ir::Program& program, ir::TensorId id, const TensorSpec& request);

}  // namespace kiln::language
