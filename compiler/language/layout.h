#pragma once

#include <string_view>

#include "compiler/language/bind.h"

namespace kiln::language {

/// Refuses a shape with a negative size, or past the limits on rank and bytes.
void check_shape(std::string_view name, DType dtype, const std::vector<int64_t>& shape);

/// The layout that a request asks for, once it is checked.
TensorType lay_out(std::string_view name, DType dtype, const std::vector<int64_t>& shape, const TensorRequest& request);

/// Refuses a layout in which two elements lie at one address.
void check_writable(std::string_view name, const TensorType& type);

}  // namespace kiln::language
