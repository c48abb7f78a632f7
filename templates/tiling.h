#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/layout.h"
#include "templates/cut.h"

namespace kiln::templates {

/// One index, or several that every address and test treats as one, outermost first.
struct Axis {
  std::vector<ir::Variable> variables;
  int64_t extent = 1;
  std::optional<Cut> cut;  ///< Of a dynamic variable. The axis is then one piece of it.

  /// The variable that takes the axis's coordinate. The others are 0, which gives the same addresses and tests.
  const ir::Variable& variable() const { return variables.back(); }
};

/// The axis of one variable, or of a piece of this length if it is dynamic.
Axis axis_of(const ir::Variable& variable, int64_t length);

/// Numbers the points of some variables, the first outermost; and the way back.
ir::Index number_of(std::span<const ir::Variable> variables);
ir::Substitution digits_of(const ir::Index& number, std::span<const ir::Variable> variables);

/// How far cells start before their axis does, so that they start at aligned addresses.
struct Skew {
  ir::Index start;  ///< The address of the axis's first point, in terms of other indices.
  int alignment = 1;

  ir::Index amount() const { return start % alignment; }
  explicit operator bool() const { return alignment > 1; }
};

/// How an axis is cut into cells of consecutive points, each held by one thread. Within a cell the phase varies
/// fastest, then the lane, then the place in the patch.
struct AxisTiling {
  Axis axis;
  int phases = 1;
  int lanes = 1;
  int patch = 1;
  /// How many of its cells stay next to each other in the order of cells, which shapes a work-group's share.
  int64_t neighbours = 1;
  Skew skew;

  int cell_size() const { return phases * lanes * patch; }
  int64_t cells() const { return ceil_div(axis.extent + (skew ? skew.amount().range().high : 0), cell_size()); }
};

/// Deals the cells of an index space to threads. In each step, `threads` threads take consecutive cells, `repeats`
/// times.
struct Tiling {
  std::vector<AxisTiling> axes;  ///< Outermost first. At most one has lanes.
  int threads = 1;
  int repeats = 1;
  /// If not 0, only this many threads take consecutive cells, and the next threads begin past all their repeats.
  int run = 0;

  int lanes() const;
  int items() const;
  int64_t cells() const;
  int64_t steps() const { return ceil_div(cells(), int64_t{threads} * repeats); }
  /// Those that may make several pieces.
  Cuts cuts() const;
  /// No point of this step, or of a later one, lies before this place along the outermost axis.
  ir::Index start_of(const ir::Index& step) const;
  /// Whether all the points of a step lie at that very place.
  bool steps_are_level() const;

  /// The points of one thread in one step, which may be past the last. `outer` gives any other indices that a skew
  /// uses.
  ir::Layout layout(const ir::Index& step, const ir::Index& thread, const ir::Substitution& outer = {}) const;
};

}  // namespace kiln::templates
