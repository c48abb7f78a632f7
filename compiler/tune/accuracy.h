#pragma once

#include "kiln/inspect.hpp"
#include "kiln/spec.hpp"

namespace kiln::tune {

/// The `Accuracy::error` that rounding and reordering can explain in this output.
double tolerance(const Interface& tensors, const TensorInfo& output, Precision precision);

}  // namespace kiln::tune
