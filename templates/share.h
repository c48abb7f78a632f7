#pragma once

#include <functional>

#include "templates/arrangement.h"
#include "templates/partials.h"

namespace kiln::templates {

/// What one work-group does for one step of the kept axes and one part of their rows.
class Share {
 public:
  Share(Emitter& emitter, const Anchor& anchor, const Arrangement& arrangement, const ir::Index& step, ir::Layout rows,
        ir::Index part);

  Emitter& emitter() const { return emitter_; }

  /// The states of this part of the rows.
  States reduce(const Stage& stage);
  void publish(const Partials& partials, const States& states);
  States collect(const Partials& partials);
  void finish(const Stage& stage, const States& states);
  void store();

  /// Copies this part of the rows to local memory, where each thread has slots of its own, and reads it there from now
  /// on.
  void hold_inputs();
  /// Asks for what the first trip will read.
  void prefetch_inputs();

 private:
  void sweep_row(const std::function<void(Evaluator&)>& visit);
  /// A CPU keeps a row of costly terms in its cache if the stores need them again, as softmax does its exponentials.
  bool is_worth_keeping(const ir::Reduce& reduce) const;
  void keep(const ir::Expr& term);
  ir::Layout row_layout(const ir::Index& trip) const;
  kir::Values along_row(const ir::Index& trip, const LayoutBody& body) const;
  /// Offers the user's names for the coordinates.
  ir::Layout named(ir::Layout layout) const;

  Emitter& emitter_;
  const Anchor& anchor_;
  const Arrangement& arrangement_;
  ir::Index part_;
  ir::Index member_;
  Evaluator rows_;
  ir::Variable slot_{"slot", arrangement_.points_in_group()};  ///< Where a point is held in local memory.
};

}  // namespace kiln::templates
