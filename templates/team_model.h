#pragma once

#include "templates/arrangement.h"
#include "templates/cells.h"

namespace kiln::templates {

/// Estimates what an arrangement of teams takes of a GPU's processor, and its time. It is fitted to measurements.
class TeamModel {
 public:
  /// What a GPU's caches keep between two passes, for each processor.
  static constexpr double kCacheBytes = 160 << 10;

  TeamModel(const Target& target, const Anchor& anchor, const Cells& cells);

  bool can_prefetch(const Arrangement& arrangement) const;
  /// Whether a processor has too few rows or threads to keep memory busy while it computes.
  bool is_starved(const Arrangement& arrangement) const;
  /// Of the large inputs, for one work-group.
  int64_t part_bytes(const Arrangement& arrangement) const;
  /// The local memory in which a work-group merges.
  int64_t merging_bytes(const Arrangement& arrangement) const;
  /// How many work-groups fit on a processor.
  int resident_groups(const Arrangement& arrangement) const;
  bool spills(const Arrangement& arrangement) const;
  /// Only ranks the arrangements of one anchor.
  double cost(const Arrangement& arrangement) const;

 private:
  int element_bytes() const { return size_of(anchor_.lead().type->dtype); }
  int registers(const Arrangement& arrangement) const;
  int64_t groups_at_once(const Arrangement& arrangement) const;
  /// How much longer than one read and one write it takes to go over rows once for each stage, and once more to store.
  double passes_cost(const Arrangement& arrangement) const;
  /// How many more points the cells of a row have than they were shaped with, once they are dealt by bands.
  double idle_share(const Tiling& row) const;
  /// For a thread in one trip. A reducer with several fields looks at its terms twice, so they all take registers.
  double ideal_points() const;
  /// For `idleness`: how much a thread does by itself to keep memory busy.
  double thread_weight(const Arrangement& arrangement) const;
  /// Whether totals take bands of each row, every one of which the threads merge by itself.
  bool has_bands() const;
  /// Of one level of merging, in points.
  double merge_cost() const;
  /// Of a reduction whose terms share elements, which stay in registers until the last has used them.
  double crowding(const Arrangement& arrangement) const;
  /// The consecutive elements that a thread has of each row, where rows lie side by side.
  int piece() const;
  /// The least time that parts take to learn each other's results, relative to that of moving all the data.
  double exchange_latency(const Arrangement& arrangement) const;

  const Target& target_;
  const Anchor& anchor_;
  const Cells& cells_;
  double work_;              ///< For each point, by how many accesses the cell needs.
  double shared_bytes_ = 0;  ///< For each point, of the elements that several points of a cell read.
  int held_;                 ///< The values of a point that stay in registers from stage to stage.
};

}  // namespace kiln::templates
