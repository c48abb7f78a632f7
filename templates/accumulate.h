#pragma once

#include <functional>
#include <span>

#include "templates/cut.h"
#include "templates/evaluator.h"
#include "templates/interior.h"
#include "templates/reducer.h"

/// The part of a reduction that one thread does alone.
namespace kiln::templates {

/// The trip counts of nested loops, outermost first. Long sums are added in blocks, so that rounding errors stay small.
struct Trips {
  /// At least `trips` in all. Each of them adds `terms` terms to the same state. They are all made for each brick
  /// of `bricks`.
  Trips(int64_t trips, int terms, Cuts bricks = {});
  int64_t total() const;

  std::vector<int64_t> levels;
  Cuts cuts;
};

/// The states of several reductions at each item of a tile, one reduction after another.
using States = std::vector<std::vector<State>>;

/// The terms at the points of `inner`, as states. `inner_bounds` are those that the reduction's own layout brings.
std::vector<State> terms_of(Evaluator& inner, const ir::Reduce& reduce, const std::vector<ir::Condition>& inner_bounds);

/// For each reduction and item, the states that are new in one trip.
using Fresh = std::vector<std::vector<std::vector<State>>>;
using Absorb = std::function<kir::Values(Fresh)>;

/// Merges the states of every trip. `visit` passes them to `absorb`, and returns what that does.
using Visit = std::function<kir::Values(const ir::Index& trip, const Absorb& absorb)>;
States merge_trips(Emitter& emitter, std::span<const ir::Reduce> reductions, int items, int lanes, const Trips& trips,
                   const Visit& visit);

/// Reduces over the points that `inner` runs a body on in each trip, at each point of `outer`. All the reductions have
/// the variables of that layout. Its lanes, of which it has `inner_lanes`, are reduced too.
States accumulate(const Evaluator& outer, std::span<const ir::Reduce> reductions, const Trips& trips, int inner_lanes,
                  const std::function<kir::Values(const ir::Index& trip, const LayoutBody&)>& inner);

/// Any reduction, by plain loops.
Tile reduce_serially(const Evaluator& outer, const ir::Reduce& reduce);

}  // namespace kiln::templates
