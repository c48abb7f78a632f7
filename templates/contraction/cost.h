#pragma once

#include "templates/contraction/tiling.h"

namespace kiln::templates::contraction {

/// Whether a work-group's registers and local memory leave room for `resident` of them on a processor.
bool fits(const Tiling& tiling, const Target& target);

/// The cycles that one processor spends on reading a tile of an operand from global memory.
double read_cycles(const Operand& operand, const Tiles& tiles, int vector);

/// The cycles that one processor spends on writing a tile of the output, if memory is all that holds it up.
double write_cycles(const Gemm& gemm, const Tiles& tiles, int bytes);

/// An estimate of the whole run time in cycles, good enough to rank schedules.
double estimate_cycles(const Problem& problem, const Tiling& tiling);

}  // namespace kiln::templates::contraction
