#pragma once

#include "templates/contraction/multiplier.h"
#include "templates/emitter.h"

namespace kiln::templates::contraction {

/// Computes and writes the stores of the emitter's group for one finished tile, straight from the multiplier's sums.
/// `split` is the stores' variable for the number of the split, and `job` the tile's.
void finish_tile(Emitter& emitter, const TileSpace& space, const Multiplier& multiplier, const ir::Variable& split,
                 const ir::Index& job, const Corner& corner);

/// Asks for what `finish_tile` will read for each result, so that it arrives while the tile is being multiplied.
void prefetch_tile(Emitter& emitter, const TileSpace& space, const Multiplier& multiplier, const ir::Variable& split,
                   const ir::Index& job, const Corner& corner);

}  // namespace kiln::templates::contraction
