#pragma once

#include <vector>

#include "templates/blocked/blocking.h"
#include "templates/traverse.h"

namespace kiln::templates::blocked {

/// A box of an operand, on its way to a buffer.
struct Copy {
  const Blocking& blocking;
  const contraction::Operand& operand;
  std::vector<Side> sides;
  // In terms of the sides' positions.
  ir::Substitution dimensions;
  ir::Index place;  ///< In the buffer.

  void make(Emitter& emitter, const Region& buffer) const;
};

}  // namespace kiln::templates::blocked
