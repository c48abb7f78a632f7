#include <algorithm>

#include "templates/arranger.h"
#include "templates/candidates.h"
#include "templates/cells.h"
#include "templates/reducer.h"
#include "templates/subtotals.h"

namespace kiln::templates {
namespace {

constexpr int64_t kRowsOnCpu = 1024;
constexpr int64_t kPointsInCache = 65536;

/// States with several fields are costly to merge, so each trip should bring more terms.
bool merges_slowly(const Anchor& anchor) {
  return !anchor.stages.empty() && std::ranges::any_of(anchor.stages.front().reductions, [](const ir::Reduce& reduce) {
    return Reducer::fields(reduce).size() > 1;
  });
}

/// How many cells of rows that lie side by side read the same stretch of memory: along the lanes, and along taps.
int64_t neighbouring_cells(const Anchor& anchor, const Cells& cells) {
  int64_t count = 1;
  for (auto tiled = cells.kept().rbegin(); tiled != cells.kept().rend(); ++tiled) {
    if (tiled != cells.kept().rbegin() && !anchor.survey.slides(tiled->axis)) break;
    count *= std::min(tiled->cells(), ceil_div(kRowsOnCpu, tiled->cell_size()));
  }
  return count;
}

/// A CPU's thread takes whole rows or parts in a loop, and `items` lengthens its cells. Rows that lie side by side are
/// taken as many at once as have states that fit in registers, and a work-group goes on to their neighbours, so that it
/// uses all the memory that it draws into its cache.
std::optional<Arrangement> arrange_cells(const Anchor& anchor, Cells cells, const Knobs& knobs) {
  const int items = knob(knobs, "items");
  int fields = 0;
  for (const ir::Reduce& reduce : anchor.stages.empty() ? anchor.totals : anchor.stages.front().reductions)
    fields += static_cast<int>(Reducer::fields(reduce).size());
  const int length = cells.lanes_reduce() ? items : std::max(items / fields, 1);
  cells.lengthen(length);
  Arrangement arrangement{.kept = {cells.kept()},
                          .reduced = {cells.reduced()},
                          .vector_width = knob(knobs, "vector_width"),
                          .streamed = knob(knobs, "stores") == kPastCaches && cells.streams(),
                          .lines_ahead = knob(knobs, "prefetch")};
  Tiling& reduced = arrangement.reduced;
  const int repeats = items == 1                                              ? 1
                      : merges_slowly(anchor) && anchor.spread_stores.empty() ? 2 * items
                                                                              : 2 * items / length;
  if (!cells.lanes_reduce()) reduced.repeats = static_cast<int>(std::min<int64_t>(repeats, reduced.steps()));
  if (int64_t{arrangement.kept.items()} * reduced.items() > kMostItems) return std::nullopt;
  arrangement.parts = knob(knobs, "parts");
  arrangement.parts = ceil_div(reduced.steps(), arrangement.trips().total());
  const int64_t rows = arrangement.kept.steps();
  int64_t steps = ceil_div(kPointsOnCpu, arrangement.trips().total() * cells.points() * reduced.repeats);
  if (!cells.lanes_reduce()) steps = std::max(steps, neighbouring_cells(anchor, cells));
  if (anchor.sums_columns()) steps = std::max(steps, std::min(ceil_div(rows, kGroupsOnCpu), kMostSummedSteps));
  arrangement.steps = evenly(rows, steps);
  if (!anchor.totals.empty() && !can_make_subtotals(anchor, arrangement)) return std::nullopt;
  arrangement.prefetches_next_row = arrangement.streamed && cells.lanes_reduce() && rows > 1 &&
                                    arrangement.parts == 1 && reduced.cells() * cells.points() <= kPointsInCache;
  return arrangement;
}

/// Gives each lane a short row of its own, which is transposed in registers, so that no lanes need be merged.
std::optional<Arrangement> turn_rows(const Target& target, const Anchor& anchor, const Knobs& knobs) {
  const Cells cells(anchor, target, anchor.lead(), knob(knobs, "vector_width"), false);
  Arrangement arrangement{.kept = {cells.kept()},
                          .reduced = {cells.reduced()},
                          .vector_width = knob(knobs, "vector_width"),
                          .lines_ahead = knob(knobs, "prefetch")};
  for (AxisTiling& tiled : arrangement.reduced.axes)
    tiled.patch = static_cast<int>(ceil_div(tiled.axis.extent, tiled.phases));
  if (arrangement.kept.items() > 1) return std::nullopt;
  arrangement.steps = evenly(arrangement.kept.steps(), ceil_div(kPointsOnCpu, arrangement.points_in_trip()));
  return arrangement;
}

/// Rows that are read twice stay whole, if there are enough of them, so that the second reading finds them in the
/// cache.
int proposed_parts(const Anchor& anchor, const Cells& cells, const Arrangement& whole) {
  constexpr int64_t kEnoughRows = 16;
  const int64_t points = whole.reduced.cells() * cells.points() * whole.steps;
  const int64_t wanted = !cells.lanes_reduce()                               ? points / kPointsInCache
                         : anchor.spreads() && whole.groups() >= kEnoughRows ? 1
                                                                             : kGroupsOnCpu / whole.groups();
  return static_cast<int>(std::clamp<int64_t>(std::min(wanted, points / kPointsOnCpu), 1, 2 * kGroupsOnCpu));
}

/// The registers' worth of terms that a trip should bring.
int registers_in_trip(const Anchor& anchor, const Cells& cells) {
  constexpr double kCostlyInstructions = 20;
  if (!cells.lanes_reduce()) return 8;
  // More chains of costly arithmetic than six, side by side, spill their registers.
  return merges_slowly(anchor) ? 16 : anchor.survey.instructions() > kCostlyInstructions ? 6 : 8;
}

/// A short row is taken whole, which leaves its masks constant.
int proposed_items(const Target& target, const Anchor& anchor, const Cells& cells) {
  const int points = registers_in_trip(anchor, cells) * natural_vector_width(anchor.survey, target);
  const int items = std::max(points / cells.points(), 1);
  if (!cells.lanes_reduce()) return items;
  const int64_t row = cells.reduced().back().cells();
  return row <= 8 && row * cells.points() <= 1024 ? std::max(items, static_cast<int>(row)) : items;
}

/// The arrangements that share one shape of cell.
class Options {
 public:
  Options(const Target& target, const Anchor& anchor, int vector_width, int patch)
      : target_(target), anchor_(anchor), cells_(anchor, target, anchor.lead(), vector_width, true) {
    cells_.grow(patch);
    cells_.align();
  }

  int points() const { return cells_.points(); }
  std::optional<Arrangement> arrange(const Knobs& knobs) const {
    if (knob(knobs, "route") != kThroughLocalMemory) return arrange_cells(anchor_, cells_, knobs);
    return can_turn_rows() ? turn_rows(target_, anchor_, knobs) : std::nullopt;
  }

  void propose(Candidates& candidates, Knobs knobs) const {
    for (const char* name : {"threads", "team", "parts", "exchange", "items"}) knobs[name] = 1;
    knobs["stores"] = candidates.choice("stores", cells_.outgrows_caches());
    knobs["prefetch"] = candidates.values("prefetch", {lines_ahead()}).front();
    for (const int route : candidates.values("route", {1, kThroughLocalMemory})) {
      knobs["route"] = route == kThroughLocalMemory && can_turn_rows() ? route : 1;
      knobs["route"] == 1 ? propose_along_memory(candidates, knobs) : propose_turned(candidates, knobs);
    }
  }

 private:
  /// What is read many times is mostly in the cache already.
  int lines_ahead() const {
    constexpr double kManyTimes = 8;
    const double points = ir::points_of(anchor_.kept) * ir::points_of(anchor_.reduced);
    if (points > kManyTimes * static_cast<double>(anchor_.lead().type->elements()) && !cells_.outgrows_caches())
      return 1;
    return !cells_.lanes_reduce() ? kLinesAheadOfShortRuns : cells_.outgrows_caches() ? kLinesAheadOfMemory : 1;
  }

  bool can_turn_rows() const {
    constexpr int kLongestTurned = 64;
    return cells_.lanes_reduce() && anchor_.totals.empty() && !cells_.kept().empty() &&
           ir::points_of(anchor_.reduced) <= kLongestTurned;
  }

  /// A vector that is longer than the row is assembled element by element.
  void propose_turned(Candidates& candidates, const Knobs& knobs) const {
    const std::optional<Arrangement> turned = arrange(knobs);
    if (!turned) return;
    const double length = ir::points_of(anchor_.reduced);
    const int lanes = turned->kept.lanes();
    const auto touches = static_cast<double>(anchor_.survey.large_touches().size());
    candidates.add(knobs, (length > 4 && length < lanes ? 8.0 : 2.0 + touches) / lanes * padding(turned->kept.axes));
  }

  void propose_along_memory(Candidates& candidates, Knobs knobs) const {
    const double merging_lanes = merges_slowly(anchor_) ? 12 : 3;
    knobs["items"] = candidates.values("items", {proposed_items(target_, anchor_, cells_)}).front();
    const std::optional<Arrangement> whole = arrange(knobs);
    if (!whole) return;
    knobs["parts"] = candidates.values("parts", {proposed_parts(anchor_, cells_, *whole)}).front();
    if (!arrange(knobs)) return;
    const double spilling = 1 + cells_.points() / (150.0 * knob(knobs, "vector_width"));
    const double merging = can_turn_rows() ? merging_lanes / ir::points_of(anchor_.reduced) : 0;
    candidates.add(knobs,
                   (1.0 / knob(knobs, "vector_width") + cells_.accesses()) * cells_.padding() * spilling + merging);
  }

  const Target& target_;
  const Anchor& anchor_;
  Cells cells_;
};

std::vector<Knobs> search(const Target& target, const Anchor& anchor, const Knobs& fixed) {
  const int natural = natural_vector_width(anchor.survey, target);
  const bool reuses = anchor.spread_stores.empty();
  return search_cells<Options>(target, anchor, fixed, {natural, natural / 2, reuses ? natural / 4 : 0},
                               reuses ? std::vector{1, 4, 16} : std::vector{1});
}

}  // namespace

const Arranger kCpuTeams = {search, arrange_as_set<Options>};

}  // namespace kiln::templates
