#pragma once

#include <vector>

#include "templates/arrangement.h"

/// How a kernel of rows adds up its share of the group's totals, with no atomics. There are two cases:
/// - A total has one term in each row, as the gradient of a layer norm's scale does. A work-group then loops over rows,
///   and each thread keeps a running sum for each of its columns.
/// - A total takes a whole band of a row, as a channel is of a group norm's. Each band is then reduced like a row.
///   A pointwise group is a case of this, in which each total has a row of its own.
namespace kiln::templates {

/// A running sum takes no more terms than this, so that its rounding errors stay small.
inline constexpr int64_t kMostSummedSteps = 512;

/// The sums that the work-groups have made, in the workspace.
class Subtotals {
 public:
  Subtotals(const Problem& problem, const Anchor& anchor, const Arrangement& arrangement, Memory& memory);

  /// Writes the states at the points that meet `only`. `part` numbers the work-groups that share a row, or all that
  /// loop over rows.
  void write(const Evaluator& points, const States& states, const ir::Index& part,
             const std::vector<ir::Condition>& only) const;
  /// Adds them up in a fixed order, and makes the stores of the totals.
  Steps merge(Memory& memory) const;

 private:
  ir::Program program_;  ///< With a tensor for each sum.
  ir::Group merging_;
  const Target& target_;
  std::vector<kir::Buffer> buffers_;
  ir::Index position_;  ///< Of part 0.
  int64_t part_stride_ = 1;
};

/// A thread's running sums, in its registers or on its stack.
class ColumnSums {
 public:
  /// Starts them empty.
  ColumnSums(Emitter& emitter, const Anchor& anchor, const Arrangement& arrangement);

  /// Adds the terms at the points of one trip along a row.
  void add(Evaluator& points, const ir::Index& trip) const;
  /// Merges the sums of a work-group's teams, and writes them.
  void publish(const Subtotals& subtotals, const ir::Index& part) const;

 private:
  void sweep(const std::function<void(const Evaluator&, const ir::Index& trip)>& visit) const;
  static ir::Index slot(const Points& points, const ir::Index& trip);

  Emitter& emitter_;
  const Anchor& anchor_;
  const Arrangement& arrangement_;
  std::vector<Region> sums_;
};

/// The tiling of a row, as that of its bands and that of the points in a band.
struct Bands {
  Bands(const Anchor& anchor, const Tiling& row);

  Tiling across;  ///< Its threads are the cells of the bands that are neighbours.
  Tiling within;
};

/// Whether a kernel can make subtotals under an arrangement.
bool can_make_subtotals(const Anchor& anchor, const Arrangement& arrangement);

/// The most local memory in which it merges them.
int64_t subtotal_bytes(const Target& target, const Anchor& anchor, const Arrangement& arrangement);

}  // namespace kiln::templates
