#pragma once

#include "ir/kernel.h"

namespace kiln::codegen {

/// Moves loads of read-only memory, and the products and rearrangements of what they give, down to their first use in
/// their block. Templates load a whole tile before they compute, as suits a GPU; a CPU would spill most of it.
void sink_loads(kir::Kernel& kernel);

}  // namespace kiln::codegen
