#pragma once

#include <vector>

#include "templates/scatter/keys.h"
#include "templates/scatter/preparation.h"

namespace kiln::templates::scatter {

/// Whether the device can sort the terms of a group's scatter, and `i32`s can number them and the bins.
bool can_sort(const Scatter& scatter, const Problem& problem);

/// A GPU's way to compute a group. The numbers of the terms are sorted by bin, so that each bin has a segment of that
/// list, and the thread of a result reads its own terms, in their order. A long segment would keep its thread busy long
/// after the others, so the blocks of the list that lie wholly in one segment are reduced beforehand, level by level.
void reduce_segments(Preparation& preparation, const ir::Group& group, const std::vector<Scatter>& scatters,
                     const Knobs& knobs);

}  // namespace kiln::templates::scatter
