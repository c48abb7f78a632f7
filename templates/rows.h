#pragma once

#include <optional>
#include <vector>

#include "templates/share.h"

namespace kiln::templates {

/// What the kernels of an arrangement have in common, however its work-groups take their rows.
class Rows {
 public:
  Rows(const Problem& problem, const Anchor& anchor, const Arrangement& arrangement, Memory& memory)
      : problem_(problem), anchor_(anchor), arrangement_(arrangement), memory_(memory) {
    if (!anchor.totals.empty()) subtotals_.emplace(problem, anchor, arrangement, memory);
    if (arrangement.parts == 1) return;
    std::vector<Axis> kept;
    for (const AxisTiling& tiled : arrangement.kept.axes) kept.push_back(tiled.axis);
    const bool one_row = arrangement.kept.threads * arrangement.kept.lanes() == 1;
    for (const Stage& stage : anchor.stages) {
      partials_.emplace_back(memory, stage.reductions, kept, arrangement.parts, one_row,
                             arrangement.exchange != Exchange::kernels);
    }
  }

 protected:
  Share share_of(Emitter& emitter, const ir::Index& step, const ir::Index& part) const {
    return {emitter, anchor_, arrangement_, step, arrangement_.rows_of(step, emitter.thread_id()), part};
  }

  void prefetch_step(Emitter& emitter, const ir::Index& step, const ir::Index& part) const {
    emitter.when(emitter.test(ir::Condition::less(step, arrangement_.kept.steps())),
                 [&] { share_of(emitter, step, part).prefetch_inputs(); });
  }

  void store(Share& share) const { subtotals_ ? share.store(*subtotals_) : share.store(); }

  /// If rows have parts, `meet` waits until all of them have published a stage.
  template <class Meet>
  void run_stages(Share& share, const Meet& meet, std::size_t first = 0) const {
    for (std::size_t s = first; s < anchor_.stages.size(); ++s) {
      States states = share.reduce(anchor_.stages[s]);
      if (arrangement_.parts > 1) {
        share.publish(partials_[s], states);
        meet(static_cast<int64_t>(s));
        states = share.collect(partials_[s]);
      }
      share.finish(anchor_.stages[s], states);
    }
  }

  void hold_if_staged(Emitter& emitter, Share& share) const {
    if (!arrangement_.staged || !anchor_.spreads()) return;
    const std::vector<Region> holders = Share::add_holders(emitter, anchor_, arrangement_);
    share.hold_inputs(holders);
    share.read_from(holders);
  }

  const Problem& problem_;
  const Anchor& anchor_;
  const Arrangement& arrangement_;
  Memory& memory_;
  std::vector<Partials> partials_;  ///< For each stage.
  std::optional<Subtotals> subtotals_;
};

}  // namespace kiln::templates
