#pragma once

#include <vector>

#include "ir/layout.h"

namespace kiln::templates::contraction {

/// Some of a work-group's threads, which share a task.
struct Crew {
  ir::Index thread;  ///< From 0.
  int threads = 0;
};

/// So many threads take neighbouring vectors, at the least.
inline constexpr int kShortestRun = 8;

/// Deals out a box to a crew, in vectors of `vector` elements along the first of `positions`, which lies
/// closest in memory. Threads form a smaller box that is moved over it, so all of a thread's items lie at constant
/// distances from its first.
ir::Layout sweep(const std::vector<ir::Variable>& positions, int vector, const Crew& crew, int run = kShortestRun);

}  // namespace kiln::templates::contraction
