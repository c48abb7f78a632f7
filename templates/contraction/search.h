#pragma once

#include <vector>

#include "templates/contraction/gemm.h"

namespace kiln::templates::contraction {

/// The forms of the group as a matrix product that is wide and deep enough for the target's tensor cores.
std::vector<Gemm> useful_forms(const Problem& problem);

/// Schedules that keep the knobs in `fixed`, the likely fastest first, and different enough to be worth timing.
std::vector<Knobs> search_schedules(const Problem& problem, const Knobs& fixed);

}  // namespace kiln::templates::contraction
