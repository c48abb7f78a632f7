#pragma once

#include "templates/blocked/tile.h"

namespace kiln::templates::blocked {

/// Turns the sums of one tile into the stores of the emitter's group.
class Results {
 public:
  /// `extra` gives values to the stores' variables outside the domain.
  Results(Emitter& emitter, const Blocking& blocking, const TileBuffers& tile, const Corner& corner,
          ir::Substitution extra);

  /// `points` has the tile's offsets as its coordinates, and `place` says in those terms where their sums lie.
  void write(const ir::Layout& points, const Region& sums, const ir::Index& place) const;
  /// Writes the whole tile, in the order of the output.
  void write_tile(const Region& sums) const;
  /// Asks for the memory that writing these points will need.
  void prefetch(const ir::Layout& points) const;

 private:
  Emitter& emitter_;
  const Blocking& blocking_;
  const TileBuffers& tile_;
  ir::Substitution axes_;    ///< In terms of the offsets.
  ir::Substitution domain_;  ///< Likewise.
};

}  // namespace kiln::templates::blocked
