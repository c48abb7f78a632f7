#pragma once

#include <optional>
#include <vector>

#include "ir/program.h"

namespace kiln::passes {

/// The reduction that a tensor is, or that it reads one to one, directly or through other tensors.
struct Anchor {
  ir::TensorId source = 0;         ///< The tensor whose definition holds the reduction.
  std::vector<ir::Index> extents;  ///< Sorted.
  /// Whether it must be the only reduction of its group: a contraction, in which no operand depends on every index.
  bool solitary = false;
  /// Whether every read on the way from the source is one to one, so that the tensor is best computed with it.
  bool exclusive = true;
};

/// For each tensor of a program whose reductions are outlined.
std::vector<std::optional<Anchor>> find_anchors(const ir::Program& program);

std::vector<ir::Index> sorted_extents(const std::vector<ir::Variable>& variables);

}  // namespace kiln::passes
