#pragma once

#include <cstdint>

#include "plan/tensor_type.h"

/// Both answers are exact, unless the layouts are so entangled that a short search fails; then they are true. Neither
/// allocates.
namespace kiln {

/// Whether two tensors share a byte, when element 0 of `b` lies `distance` bytes past element 0 of `a`.
bool overlap(const TensorType& a, const TensorType& b, std::int64_t distance);

/// Whether two elements of a tensor lie at one address.
bool overlaps_itself(const TensorType& type);

}  // namespace kiln
