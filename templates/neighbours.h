#pragma once

#include <span>
#include <vector>

#include "ir/program.h"

namespace kiln::templates {

/// Reads of one tensor that lie a few elements apart, as the taps of a stencil that is written out do. Taken together
/// they fill vectors that none of them would alone.
struct Neighbours {
  ir::Variable offset;
  ir::Expr read;                                  ///< Stands for all of them, and for any gaps between them.
  std::vector<std::pair<ir::Expr, int>> members;  ///< Each with its offset.
};

/// No node is in two sets.
std::vector<Neighbours> find_neighbours(const ir::Program& program, std::span<const ir::Expr> nodes);

}  // namespace kiln::templates
