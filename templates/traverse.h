#pragma once

#include <functional>
#include <span>

#include "ir/layout.h"
#include "templates/emitter.h"

namespace kiln::templates {

/// One side of a box whose points are moved from one place in memory to another.
struct Side {
  ir::Variable position;  ///< Within the box.
  int64_t source_stride = 0;
  int64_t destination_stride = 0;
};

/// Loops over a box in vectors of up to `lanes` along its destination. Where the source lies in another order, a cell
/// also runs along the source, so that it is transposed in registers. The layout's coordinates are the positions.
void traverse(Emitter& emitter, std::vector<Side> sides, int lanes, const std::function<void(const ir::Layout&)>& body);

/// The same points in other coordinates, which are given in terms of the old ones.
ir::Layout seen_as(ir::Layout layout, ir::Substitution coordinates);

/// The distance at which to put a buffer's rows of `length` elements, so that they fall into all the sets of a cache.
int64_t spread_over_sets(int64_t length, DType type);

/// Nested loops over some variables, the first outermost.
void loop_nest(Emitter& emitter, std::span<const ir::Variable> variables,
               const std::function<void(const ir::Substitution&)>& body);

}  // namespace kiln::templates
