#pragma once

#include <functional>
#include <optional>

#include "templates/accumulate.h"
#include "templates/survey.h"
#include "templates/team.h"

/// What the scan and scatter templates share: kernels in which no team needs another's results.
namespace kiln::templates {

/// The reductions of a group that lie in no other and depend on the whole domain, and on nothing else.
std::vector<ir::Expr> outermost_reductions(const ir::Group& group);

/// A reduction over the terms up to a place that one other index decides, counted from one end.
struct Running {
  ir::Variable along;
  ir::Index last;      ///< The place of its last term.
  ir::Expr condition;  ///< Without the test of that.
  bool backwards;
};
std::optional<Running> as_running(const ir::Reduce& reduce);

/// The group's domain, one variable an axis, in the order in which its largest store lies in memory.
std::vector<Axis> axes_in_store_order(const Problem& problem);

/// Threads, or teams of them, that each work alone, at one point of some axes or at a vector of points.
struct Solo {
  Tiling tiling;  ///< Its threads are the teams of a work-group.
  int vector_width = 1;
  /// Axes that number pieces of the work, and are no index of the program.
  std::vector<ir::Variable> pieces;
  Team team;
  bool backwards = false;  ///< Whether the work-groups that start first take the last points.

  /// `work` gets the thread's point, and the number of its piece along each of `pieces`.
  using Work = std::function<void(Evaluator& point, const std::vector<ir::Index>& pieces)>;
  kir::Kernel kernel(const Problem& problem, const Memory& memory, const Work& work) const;
};

/// A tiling of the axes, with as many lanes along the last as it can fill, up to `lanes`.
Tiling tile_axes(const std::vector<Axis>& axes, int threads, int lanes);

/// Gives the evaluator the result of a reduction, from its state at each item.
void define_result(Evaluator& evaluator, const ir::Expr& reduction, const std::vector<State>& states);

/// How many threads keep the device busy.
int64_t busy_threads(const Target& target);

}  // namespace kiln::templates
