#pragma once

#include "templates/contraction/tiling.h"

namespace kiln::templates::contraction {

/// Sizes for the axes of one role, in the order of `Gemm::axes_of`.
using Box = std::vector<int64_t>;

/// The shapes worth trying for a tile's batches, rows, columns or depth, from small to large: for each of a few
/// capacities, the one that wastes and reads least. They keep the tile knobs in `fixed`.
std::vector<Box> promising_boxes(const Gemm& gemm, Role role, const kir::MultiplyAtom& atom, const Knobs& fixed);

}  // namespace kiln::templates::contraction
