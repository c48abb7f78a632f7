#pragma once

#include <vector>

#include "ir/layout.h"

namespace kiln::templates::contraction {

/// Deals out a box to `threads` threads, in vectors of `vector` elements along the first of `positions`, which lies
/// closest in memory. Threads form a smaller box that is moved over it, so all of a thread's items lie at constant
/// distances from its first.
ir::Layout sweep(const std::vector<ir::Variable>& positions, int vector, const ir::Index& thread, int threads);

}  // namespace kiln::templates::contraction
