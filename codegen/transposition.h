#pragma once

#include <span>

#include "codegen/prelude.h"

/// Transposes a square of vectors in a CPU's registers. Left to itself, LLVM would move the lanes one by one.
namespace kiln::codegen {

/// Whether the pick takes one and the same lane from as many vectors as each has lanes.
bool is_column(const kir::Kernel& kernel, const kir::Pick& pick);

/// That lane of each row, by a tree of two-vector shuffles. The trees of a square's columns share their branches, so n
/// columns cost n log n shuffles.
Expression column(std::span<const Expression> rows, int lane, Prelude& prelude);

}  // namespace kiln::codegen
