#pragma once

#include <vector>

#include "templates/scatter/keys.h"
#include "templates/scatter/preparation.h"

/// A GPU's way with few bins: a work-group reads a part of the terms, and tallies them in its local memory. Threads
/// share counters, since the order of atomic operations on integers cannot change the result. For any other terms each
/// thread has bins of its own.
namespace kiln::templates::scatter {

/// Whether that suits a scatter of the group.
bool can_tally(const Scatter& scatter, const Problem& problem);

/// How many work-groups should share the terms of each point of `batch`.
int64_t tallying_parts(const Scatter& scatter, const std::vector<ir::Variable>& batch, const Target& target);

/// Adds the kernel, and gives the reduction of the terms of `part`, at `batch` and the bins.
ir::Expr tally(Preparation& preparation, const Scatter& scatter, const std::vector<ir::Variable>& batch,
               const ir::Variable& part);

}  // namespace kiln::templates::scatter
