#pragma once

#include <functional>
#include <optional>

#include "ir/builder.h"
#include "templates/contraction/gemm.h"

namespace kiln::templates::blocked {

/// A group as a matrix product whose terms may be any function of the two operands, such as their distance.
struct Pairing {
  contraction::Gemm gemm;
  std::function<kir::Value(kir::Builder&, kir::Value left, kir::Value right)> term;
};

/// With `swap`, the second operand is the left one. Nothing if the group is no such sum, or if an operand would
/// have to stand for terms that do not exist, other than padding.
std::optional<Pairing> as_pairing(const Problem& problem, bool swap);

}  // namespace kiln::templates::blocked
