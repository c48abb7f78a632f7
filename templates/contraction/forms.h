#pragma once

#include <vector>

#include "templates/contraction/gemm.h"

namespace kiln::templates::contraction {

/// The forms of the group as a matrix product that is wide and deep enough for the target's tensor cores.
std::vector<Gemm> useful_forms(const Problem& problem);

/// Whether the right operand is small and read often, and so worth a pass of its own. That of a filter's gradient is as
/// large as the image: its windows are longer along the depth than along the rows.
bool has_filter(const Gemm& gemm);

}  // namespace kiln::templates::contraction
