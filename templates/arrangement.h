#pragma once

#include "templates/anchor.h"
#include "templates/team.h"

namespace kiln::templates {

/// How the work-groups that share a row learn each other's results.
enum class Exchange : std::uint8_t {
  kernels = 1,  ///< Each stage is a kernel of its own, and reads the row again.
  grid,         ///< They wait for each other in a grid that is all resident, and that loops over the rows.
  cluster,      ///< They form a cluster, and wait at its barrier.
};

/// Where every point of an anchor is computed. The map, window, reduce and rows templates differ only in the
/// arrangements that they propose.
struct Arrangement {
  Tiling kept;     ///< Its threads are the teams of a work-group.
  Tiling reduced;  ///< Its threads are the members of a team.
  /// Whether neighbouring threads are in one team, or else in neighbouring teams.
  bool members_adjacent = true;
  int vector_width = 1;
  int64_t steps = 1;  ///< Of `kept`, that one work-group makes in a loop.
  /// Whether work-groups take those steps in turn, and so stay near each other in memory; or else each takes a run.
  bool takes_turns = false;
  int64_t parts = 1;  ///< The work-groups among which a row is split.
  Exchange exchange = Exchange::kernels;
  int resident_groups = 0;     ///< If not 0, how many work-groups must fit on a processor.
  int64_t rows_in_flight = 0;  ///< In a resident grid: the most steps of `kept` that run at once.
  /// Whether inputs go through local memory, or a CPU's buffer: to be turned, in a map, or to be held between the
  /// stages of rows.
  bool staged = false;
  /// Whether the large outputs are kept out of the caches.
  bool streamed = false;
  /// Unless 1, how many cache lines past its loads a CPU asks for.
  int lines_ahead = 1;
  /// Whether it fetches the next row while it works on one that is in its cache.
  bool prefetches_next_row = false;
  /// Unless 0, a GPU's work-group asks for the inputs of the step that comes this many after its own.
  int64_t steps_ahead = 0;
  /// Unless 0, the first work-groups among each this many ask for the inputs of them all.
  int64_t steps_in_burst = 0;

  int threads() const { return kept.threads * reduced.threads; }
  Team team() const { return {reduced.threads, members_adjacent ? 1 : kept.threads}; }
  ir::Layout rows_of(const ir::Index& step, const ir::Index& thread) const {
    return kept.layout(step, team().number(thread));
  }
  /// Whether a team merges its rows one in each thread, as `deal_lanes` leaves them, and which threads then do.
  bool deals_lanes() const {
    return !members_adjacent && kept.items() == 1 && kept.lanes() > 1 && reduced.threads >= kept.lanes();
  }
  Team merging_team() const { return deals_lanes() ? team().dealt(kept.lanes()) : team(); }
  /// The steps of `reduced` that one part makes.
  Trips trips() const { return {ceil_div(reduced.steps(), parts), reduced.items(), reduced.cuts()}; }
  /// Whether a resident grid takes each row into registers while local memory still holds the one before.
  bool overlaps_rows() const { return exchange == Exchange::grid && staged && trips().total() == 1; }
  bool is_one_kernel() const { return parts == 1 || exchange != Exchange::kernels; }
  /// The rows that each team of a resident grid takes.
  int64_t rounds() const { return ceil_div(kept.steps(), rows_in_flight); }
  /// The points that a thread has in one trip, and that a work-group has in all.
  int points_in_trip() const { return kept.items() * kept.lanes() * reduced.items() * reduced.lanes(); }
  int64_t points_in_group() const { return trips().total() * points_in_trip() * threads(); }
  int64_t groups() const { return ceil_div(kept.steps(), steps) * parts; }
  /// Whether the tensors' edges are met along the rows, or else from row to row.
  bool edges_along_rows() const { return reduced.cells() > kept.cells() || reduced.lanes() > 1; }
};

/// The large inputs that vary along a row.
std::vector<const Touch*> row_inputs(const Anchor& anchor);

/// The kernels that compute an anchor so: one, or one more for each stage if parts cannot wait for each other.
Steps lower(const Problem& problem, const Anchor& anchor, const Arrangement& arrangement, Memory& memory);

}  // namespace kiln::templates
