#pragma once

#include <optional>
#include <vector>

#include "templates/survey.h"

namespace kiln::templates {

/// Reductions that can run side by side, because none needs another's result.
struct Stage {
  struct Result {
    ir::Expr node;  ///< A `Reduce` of the group.
    int reduction;  ///< The one that computes it. A mean comes with the variance of the same terms.
  };
  std::vector<ir::Reduce> reductions;  ///< Over `Anchor::reduced`.
  std::vector<Result> results;
};

/// A group seen as rows that are reduced: `kept` chooses a row, and `reduced` runs along it.
struct Anchor {
  std::vector<ir::Variable> kept;
  std::vector<ir::Variable> reduced;
  std::vector<Stage> stages;
  std::vector<ir::Store> row_stores;     ///< One element for each row.
  std::vector<ir::Store> spread_stores;  ///< One element for each point of a row.
  Survey survey;
  std::vector<ir::Reduce> totals;  ///< The sums across rows that are made on the way, if any.
  ir::Index total;                 ///< Which of their results a point adds to.

  /// The largest input that the reductions read.
  const Touch& lead() const;
  bool is_along_rows(const Touch& touch) const;
  /// Whether stores along a row wait for its reductions.
  bool spreads() const { return !stages.empty() && !spread_stores.empty(); }
  /// How many values of a point the stages compute and the stores need again.
  int shared_values() const;
  /// Comparisons of indices that hold wherever an input is needed.
  std::vector<ir::Condition> guards_of(const Touch& input) const;
  /// How many points of a row add to the same total.
  double band_points() const;
  /// Whether each total has one term in every row.
  bool sums_columns() const;
};

/// Nothing if the group has no reduction, or if its outermost reductions do not all run over one row.
std::optional<Anchor> find_anchor(const Problem& problem);

/// The anchor of a group of rows or of a pointwise group, with its totals.
Anchor totalling_anchor(const Problem& problem);

/// The group as rows of one point, which leaves any reductions to the evaluator.
Anchor pointwise_anchor(const Problem& problem);

}  // namespace kiln::templates
