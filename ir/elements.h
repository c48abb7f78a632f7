#pragma once

#include <vector>

#include "ir/operator.h"
#include "kiln/tensor_type.hpp"

/// The elements of tensors in host memory. `data` is the address of element 0, and need not be aligned.
namespace kiln::ir {

/// `position` counts elements in memory, and may be negative.
Scalar load_element(DType type, const void* data, std::int64_t position);

/// The subscripts of the element that is `number`th in row-major order.
std::vector<std::int64_t> subscripts_of(const TensorType& type, std::int64_t number);
/// Where that element lies in memory.
std::int64_t position_of(const TensorType& type, std::int64_t number);

}  // namespace kiln::ir
