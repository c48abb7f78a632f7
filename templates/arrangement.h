#pragma once

#include "templates/anchor.h"
#include "templates/team.h"

namespace kiln::templates {

/// Where every point of an anchor is computed. The map, window, reduce and rows templates differ only in the
/// arrangements that they propose.
struct Arrangement {
  Tiling kept;     ///< Its threads are the teams of a work-group.
  Tiling reduced;  ///< Its threads are the members of a team.
  /// Whether neighbouring threads are in one team, or else in neighbouring teams.
  bool members_adjacent = true;
  int vector_width = 1;
  int64_t steps = 1;  ///< Of `kept`, that one work-group makes in a loop.
  int64_t parts = 1;  ///< The work-groups among which a row is split.
  /// If not 0, the parts of a row wait for each other within one kernel, of which this many fit on a processor.
  int resident_groups = 0;
  /// Whether inputs that lie in another order than the output are turned in local memory.
  bool staged = false;
  /// Whether a CPU writes the large outputs past its caches.
  bool streamed = false;
  /// Whether it reads more runs of memory side by side than a CPU foresees by itself.
  bool prefetches = false;

  int threads() const { return kept.threads * reduced.threads; }
  Team team() const { return {reduced.threads, members_adjacent ? 1 : kept.threads}; }
  /// The steps of `reduced` that one part makes.
  Trips trips() const { return {ceil_div(reduced.steps(), parts), reduced.items()}; }
  int64_t groups() const { return ceil_div(kept.steps(), steps) * parts; }
};

/// The kernels that compute an anchor so: one, or one more for each stage if parts cannot wait for each other.
Steps lower(const Problem& problem, const Anchor& anchor, const Arrangement& arrangement, Memory& memory);

}  // namespace kiln::templates
