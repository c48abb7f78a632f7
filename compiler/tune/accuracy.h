#pragma once

#include <span>

#include "kiln/inspect.hpp"

namespace kiln::tuner {

/// Of the finite values.
double root_mean_square(std::span<const double> values);

/// The `Accuracy::error` of some elements of an output, whose root mean square is `typical`.
double error_of(DType dtype, std::span<const double> result, std::span<const double> expected, double typical);

/// The error that rounding and reordering can explain in this output.
double tolerance(const Interface& tensors, const TensorInfo& output, Precision precision);

}  // namespace kiln::tuner
