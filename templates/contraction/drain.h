#pragma once

#include "templates/contraction/sweep.h"
#include "templates/contraction/tile_space.h"
#include "templates/evaluator.h"

namespace kiln::templates::contraction {

/// Takes a finished tile to the output by way of local memory. That frees the registers of its sums at once, and lets
/// any threads finish it, in a short loop and in the order in which the output lies.
class Drain {
 public:
  Drain(Emitter& emitter, const TileSpace& space);

  /// Writes the sums that the evaluator has, or their results, to local memory. Its points know the tile's offsets.
  void fill(Evaluator& evaluator, const std::vector<ir::Condition>& in_tile) const;
  /// Asks for what `empty` will read for each result.
  void prefetch(const Crew& crew, const Job& job) const;
  /// Computes and writes the group's stores.
  void empty(const Crew& crew, const Job& job) const;

 private:
  using Action = std::function<void(const Points& points, const std::vector<ir::Condition>& in_tile)>;

  /// Runs `action` in a loop, on points that together make up the tile's results.
  void for_results(const Crew& crew, const Job& job, const Action& action) const;
  Tile read(const Points& points, const std::vector<ir::Condition>& in_tile) const;

  Emitter& emitter_;
  const TileSpace& space_;
  const Tiling& tiling_;
  ir::Expr held_;
  Region region_;
  ir::Index place_;  ///< In terms of the offsets.
};

/// Asks for the inputs that the stores read for each of these results.
void prefetch_inputs(const Points& points, const Tiling& tiling);

}  // namespace kiln::templates::contraction
