#pragma once

#include <span>

#include "templates/points.h"

/// Moves tiles to and from memory. Whatever their order in the tile, the elements that a thread touches are merged
/// into the widest accesses that their alignment allows, each made once. That one mechanism gives plain vector code,
/// transposition in registers, interleaved stride phases, and the overlapping taps of a stencil.
namespace kiln::templates {

/// What a load gives at the points where its mask fails.
enum class Fill : std::uint8_t { anything, zero };

/// Reads at `position`, an index of the points' space. It is within the region wherever the mask holds.
Tile load(const Points& points, const Region& region, const ir::Index& position, const Mask& mask, Fill fill);

void store(const Points& points, const Region& region, const ir::Index& position, const Mask& mask, const Tile& tile);

/// Asks for what `load` would read to be brought near, but for vectors throughout which a guard fails.
void prefetch(const Points& points, const Region& region, const ir::Index& position,
              std::span<const ir::Condition> guards = {});
/// The same for a tensor that is too large for a CPU's own caches, unless its subscripts are read from data.
void prefetch(const Points& points, const ir::Access& access);

}  // namespace kiln::templates
