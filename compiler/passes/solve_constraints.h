#pragma once

#include "ir/program.h"

namespace kiln::passes {

/// Removes every reduction index that an equality determines. Afterwards no `where` holds an equality that could be
/// solved, and a strided one is solved by phase: `o == 2 * i + r - 1` leaves one index `t` of half `r`'s extent, with
/// `r = (o + 1) % 2 + 2 * t` and `i = (o + 1) // 2 - t`. What can still fail of the old indices' ranges is in the
/// `where`.
ir::Program solve_constraints(const ir::Program& program);

}  // namespace kiln::passes
