#pragma once

#include <optional>

#include "templates/blocked/blocking.h"
#include "templates/blocked/pairing.h"

namespace kiln::templates::blocked {

/// The kernels that make the stores of `problem`, which know the splits of a sum apart by `split`.
Steps product_steps(const Problem& problem, const Pairing& pairing, const Blocking& blocking, const ir::Variable& split,
                    Memory& memory);

}  // namespace kiln::templates::blocked
