#pragma once

#include <functional>
#include <optional>

#include "templates/contraction/drain.h"
#include "templates/contraction/loader.h"

namespace kiln::templates::contraction {

/// What both kinds of pipeline have. A work-group takes one job in each of its turns.
class Pipeline {
 protected:
  Pipeline(Emitter& emitter, const TileSpace& space, std::optional<WorkspaceArgument> packed, const Crew& loaders);

  ir::Index job_number(const ir::Index& turn) const { return turn * groups_ + emitter_.group_id(); }
  ir::Index turns() const { return (jobs_ - 1 - emitter_.group_id()) / groups_ + 1; }

  /// Ends the part that touches no tensor, and so can run beside the kernel ahead.
  void begin();
  /// Runs `body` on every `stride`-th turn, from `first` on.
  void for_turns(const ir::Index& first, int stride,
                 const std::function<void(const ir::Index& turn, const Job&)>& body);
  /// A `sequence` counts the steps of all turns.
  void for_steps(const ir::Index& turn,
                 const std::function<void(const ir::Index& step, const ir::Index& sequence)>& body);

  Emitter& emitter_;
  const TileSpace& space_;
  const Tiling& tiling_;
  int64_t groups_;
  ir::Index jobs_;
  Patch patch_;
  Loader loader_;
  std::optional<Drain> drain_;
};

/// All threads load, multiply and finish, and meet at a barrier before each step.
void run_in_lockstep(Emitter& emitter, const TileSpace& space, std::optional<WorkspaceArgument> packed);

/// Each warpgroup has one task, and they signal to each other. So the tensor cores never wait at a barrier, and go on
/// while a tile is being finished: by a team whose turn it is not, or by the drainers.
void run_as_relay(Emitter& emitter, const TileSpace& space, std::optional<WorkspaceArgument> packed);

}  // namespace kiln::templates::contraction
