#pragma once

#include <functional>

#include "templates/arrangement.h"
#include "templates/partials.h"
#include "templates/staging.h"
#include "templates/subtotals.h"

namespace kiln::templates {

/// What one work-group does for one step of the kept axes and one part of their rows.
class Share {
 public:
  Share(Emitter& emitter, const Anchor& anchor, const Arrangement& arrangement, const ir::Index& step, ir::Layout rows,
        ir::Index part);

  /// The states of this part of the rows.
  States reduce(const Stage& stage);
  void publish(const Partials& partials, const States& states);
  States collect(const Partials& partials);
  void finish(const Stage& stage, const States& states);
  void store();
  /// The same, while it adds to the totals.
  void store(const ColumnSums& sums);
  void store(const Subtotals& subtotals);

  /// Local memory for a work-group's part of each large input, in which each thread has slots of its own.
  static std::vector<Region> add_holders(Emitter& emitter, const Anchor& anchor, const Arrangement& arrangement);
  /// Starts the loads of the first trip now, ahead of whatever uses them.
  void load_inputs();
  /// Copies this part of the rows to local memory.
  void hold_inputs(std::span<const Region> holders);
  /// Reads it there from now on.
  void read_from(std::span<const Region> holders);
  /// Reads some inputs from the buffers that they have been turned into.
  void read_from(std::span<const Turned> inputs);
  /// Asks for what the trips will read.
  void prefetch_inputs();

 private:
  void store_rows();
  void sweep_row(const std::function<void(Evaluator&, const ir::Index& trip)>& visit);
  /// Computes what the points of a row have in common. Left to a CPU's sweeps, it would stay inside their branches.
  void compute_invariants(std::span<const ir::Expr> roots);
  /// Lets a CPU's later sweeps, which find this row in the cache, fetch the next one meanwhile.
  void look_at_next_row();
  /// A CPU keeps a row of costly terms in its cache if the stores need them again, as softmax does its exponentials.
  bool is_worth_keeping(const ir::Reduce& reduce) const;
  ir::Layout row_layout(const ir::Index& trip) const;
  /// Where a point of a trip is held, given the registers and the lane that choose it along the row.
  ir::Index slot_of(const ir::Index& trip, const std::vector<ir::Variable>& registers, const ir::Variable& lane) const;
  kir::Values along_row(const ir::Index& trip, const LayoutBody& body) const;
  /// Offers the user's names for the coordinates.
  ir::Layout named(ir::Layout layout) const;

  Emitter& emitter_;
  const Anchor& anchor_;
  const Arrangement& arrangement_;
  ir::Index part_;
  ir::Index member_;
  Evaluator rows_;
  Evaluator merged_rows_;  ///< Those whose states this thread has, from `reduce` or `collect` until `finish`.
  ir::Variable slot_{"slot", arrangement_.points_in_group()};  ///< Where a point is held, or its term kept.
};

}  // namespace kiln::templates
