#pragma once

#include <vector>

#include "templates/template.h"

namespace kiln::templates::contraction {

/// Schedules that keep the knobs in `fixed`, the likely fastest first, and different enough to be worth timing.
std::vector<Knobs> search_schedules(const Problem& problem, const Knobs& fixed);

}  // namespace kiln::templates::contraction
