#pragma once

#include <vector>

#include "templates/scatter/keys.h"
#include "templates/scatter/preparation.h"

/// On a GPU, a work-group counts the terms of each bin in its local memory, by atomic operations on integers. Their
/// order cannot change the result.
namespace kiln::templates::scatter {

/// Whether it is a sum of one finite constant, over bins that fit in local memory.
bool is_count(const Scatter& scatter, const Target& target);

/// How many work-groups should share the terms of each point of `batch`.
int64_t counting_parts(const Scatter& scatter, const std::vector<ir::Variable>& batch, const Target& target);

/// Adds the kernel, and gives a read of the count at `part`, `batch` and the bins, as an `i32`.
ir::Expr count_terms(Preparation& preparation, const Scatter& scatter, const std::vector<ir::Variable>& batch,
                     const ir::Variable& part);

}  // namespace kiln::templates::scatter
