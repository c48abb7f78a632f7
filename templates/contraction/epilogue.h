#pragma once

#include "templates/contraction/drain.h"
#include "templates/contraction/multiplier.h"

namespace kiln::templates::contraction {

/// Takes a finished tile from the multiplier's sums to the drain, if there is one, or else computes and writes the
/// stores of the emitter's group.
void finish_tile(Emitter& emitter, const TileSpace& space, const Multiplier& multiplier, const Job& job,
                 const std::optional<Drain>& drain);

/// Asks for what `finish_tile` will read for each result, so that it arrives while the tile is being multiplied.
void prefetch_tile(Emitter& emitter, const TileSpace& space, const Multiplier& multiplier, const Job& job);

}  // namespace kiln::templates::contraction
