#pragma once

#include <deque>
#include <optional>

#include "templates/contraction/multiplier.h"
#include "templates/contraction/operand.h"
#include "templates/contraction/signals.h"
#include "templates/contraction/sweep.h"
#include "templates/evaluator.h"

namespace kiln::templates::contraction {

/// Brings the operands of steps into a ring of stages in local memory. A work-group numbers all its steps in sequence,
/// through all its jobs, so the first steps of a job arrive while the job before it is being finished.
class Loader {
 public:
  /// `packed` is where the right operand lies, if it was packed. All the work-group's threads must run this, and then
  /// a barrier; only the crew runs the rest.
  Loader(Emitter& emitter, const TileSpace& space, const Patch& patch, std::optional<WorkspaceArgument> packed,
         Crew crew);

  /// Starts to read a step's operands, if it is `wanted`, into the stage of the step `stages` before it.
  void start(const ir::Index& sequence, const Corner& corner, const ir::Condition& wanted);
  /// Issues the copies of that step up to a share, from 0 to 1, of all. All at once they would fill the queue to
  /// memory, and hold up the fetches for the tensor cores behind them.
  void advance(double share);
  /// Issues the rest, and writes to local memory what `start` could only read into registers.
  void finish();
  /// Waits for this thread's share of a step, after which `later` steps have been finished, and readies it for use.
  void complete(const ir::Index& sequence, int later);
  /// Counts this thread's share of a step as arrived: once it has, unless it `is_complete` already.
  void report(const ir::Index& sequence, bool is_complete);
  /// For any thread: waits for what has been reported of a step, and for its bulk copy.
  Stage await(const ir::Index& sequence);

 private:
  /// A box of an operand on its way to local memory.
  struct Transfer {
    const Operand* operand;
    Evaluator evaluator;
    Region destination;
    ir::Index place;
  };

  /// One asynchronous copy for each item.
  struct Copies {
    Copies(Points items, const std::vector<ir::Condition>& conditions)
        : points(std::move(items)),
          wanted(Mask(points).within(points.layout().bounds)),
          valid(Mask(points).where(conditions)) {}

    Points points;
    Mask wanted;
    Mask valid;
    kir::BufferId source = 0;
    kir::BufferId destination = 0;
    std::vector<ir::Index> positions;
    std::vector<ir::Index> places;
  };

  void clear_panels();
  void start_patch(const ir::Index& stage, const Corner& corner, const ir::Condition& wanted);
  void start_panel(const ir::Index& start, const Corner& corner, const std::vector<ir::Condition>& wanted);
  void start_packed_panel(const ir::Index& start, const Corner& corner, const std::vector<ir::Condition>& wanted);
  void start_whole_panel(const ir::Index& sequence, const Corner& corner);
  int whole_copies_of_panel() const;
  std::vector<ir::Index> panel_corner(const Corner& corner, int part) const;
  /// Whether a step's panel has yet to be brought, and where it starts.
  ir::Condition is_new_panel(const ir::Index& sequence) const;
  ir::Index panel_start(const ir::Index& sequence) const;
  void start_transfer(const Operand& operand, ir::Layout layout, const ir::Substitution& dimensions,
                      const Region& destination, const ir::Index& place);
  void copy(const Points& points, const Region& source, const ir::Index& position,
            const std::vector<ir::Condition>& conditions, const Region& destination, const ir::Index& place);
  ir::Layout panel_layout() const;
  void split_panel(const ir::Index& start);

  Emitter& emitter_;
  const TileSpace& space_;
  const Tiling& tiling_;
  const Patch& patch_;
  Crew crew_;
  Region patches_;
  Region panels_;
  std::optional<Region> packed_;
  bool copies_in_bulk_;
  std::optional<BoxCopy> patch_box_;
  std::optional<BoxCopy> panel_box_;
  std::optional<Signals> arrived_;
  std::vector<Transfer> pending_;
  std::deque<Copies> copies_;
  std::vector<std::pair<const Copies*, int>> queue_;
  std::size_t issued_ = 0;
};

/// Writes a tile of the right operand in the parts that tensor cores take, each to its own panel.
void store_parts(const Tiling& tiling, const Points& points, const Region& panels, const ir::Index& place,
                 const Mask& mask, const Tile& tile);

}  // namespace kiln::templates::contraction
